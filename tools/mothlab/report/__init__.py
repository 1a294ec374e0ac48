"""A season's ecology as one HTML file."""
