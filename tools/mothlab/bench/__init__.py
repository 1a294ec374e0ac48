"""Timings beside peers and floors."""
