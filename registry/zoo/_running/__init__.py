"""Sessions on stored models."""
