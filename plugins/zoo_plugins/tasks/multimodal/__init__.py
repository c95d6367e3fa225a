"""The tasks that take pictures and text together."""
