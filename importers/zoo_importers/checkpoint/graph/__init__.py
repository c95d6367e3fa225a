"""The building blocks that architectures share."""
