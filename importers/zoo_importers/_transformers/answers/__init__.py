"""What transformers and sentence-transformers themselves answer, in the form of zoo's tasks."""
