"""Data set loaders, splits, augmentation and synthetic scenes."""
