"""What runs at a desk: training, collecting, review, export and benchmarks."""
