"""Live camera back ends and image quality."""
