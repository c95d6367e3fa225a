"""Finding the node at which a backend parts from its reference."""
