"""Timing models on backends, side by side."""
