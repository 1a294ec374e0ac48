"""Simulated nights, flights and hardware, with ground truth."""
