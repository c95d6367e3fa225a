"""Running a transformers model as the reference for an import."""
