"""zoo.yaml and zoo.lock: which models there are, and what pins them."""
