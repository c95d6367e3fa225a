"""Calling a torch module: its inputs, outputs and state, as a graph has them."""
