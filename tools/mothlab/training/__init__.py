"""Training, quantisation, few-shot learning and label propagation."""
