"""Cutting graphs, to find blockers and the passes that lift them."""
