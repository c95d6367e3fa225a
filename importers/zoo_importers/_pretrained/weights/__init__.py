"""Reading weights files one tensor at a time."""
