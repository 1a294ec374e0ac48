"""The shipped model bundles."""
