"""Detection, tracking and classification metrics."""
