"""`mothlab import`: an outside classifier as an int8 bundle."""
