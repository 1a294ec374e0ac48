"""Frames in, visits out. Nothing here does I/O."""
