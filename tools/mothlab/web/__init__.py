"""The pages of `mothlab serve`."""
