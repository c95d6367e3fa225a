"""The tasks that score text, and the way from a text to a graph's inputs."""
