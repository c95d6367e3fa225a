"""Many at once, here or on a cluster."""
