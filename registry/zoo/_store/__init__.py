"""Imported models on disk."""
