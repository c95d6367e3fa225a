"""Finding the fewest passes that make a model run on a backend."""
