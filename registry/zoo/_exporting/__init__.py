"""Folders that work without zoo."""
