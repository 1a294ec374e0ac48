"""Detects, tracks and measures flying insects in event streams. This package does no I/O."""
