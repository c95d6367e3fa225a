"""One unit for each command."""
