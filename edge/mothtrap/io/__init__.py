"""File input and output: atomic writes, locks, CSV tables, images and video."""
