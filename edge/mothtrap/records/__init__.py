"""The immutable records that the pipelines produce and the trap publishes."""
