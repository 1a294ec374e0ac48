"""Keras network architectures."""
