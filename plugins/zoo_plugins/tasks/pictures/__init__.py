"""From a picture to a model's inputs."""
