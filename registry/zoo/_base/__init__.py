"""Errors, events, files, hashes and wording."""
