"""`zoo tune`."""
