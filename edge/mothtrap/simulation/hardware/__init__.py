"""A simulated Pi, wake board, battery, sun and camera, on which the real station runs a season in minutes."""
