"""Cases and samples, and the one judge."""
