"""`mothtrap process`: count the insects in saved photos, videos and event recordings."""
