"""Collect, import and query the records of a fleet of traps."""
