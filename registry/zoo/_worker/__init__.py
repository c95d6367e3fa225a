"""Typed calls into a child process."""
