"""Loading and running a transformers model: to trace it, or as the reference for an import."""
