"""Model bundles and the networks that run on LiteRT."""
