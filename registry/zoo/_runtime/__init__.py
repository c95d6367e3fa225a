"""Loading a model on a backend, and sessions."""
