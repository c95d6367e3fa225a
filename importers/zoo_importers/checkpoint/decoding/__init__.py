"""Importing a checkpoint that generates text: one graph, with a key-value cache."""
