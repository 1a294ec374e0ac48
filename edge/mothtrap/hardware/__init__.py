"""The host computer, wake board, voltage monitor and lamps."""
