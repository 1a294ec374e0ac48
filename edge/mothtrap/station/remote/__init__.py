"""Signed updates and requests."""
