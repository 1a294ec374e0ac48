"""`mothtrap run`: schedule, power management, camera workers and the main loop."""
