"""Camera worker processes and their supervision."""
