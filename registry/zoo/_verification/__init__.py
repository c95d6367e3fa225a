"""Cases, and the comparison of a graph with its reference."""
