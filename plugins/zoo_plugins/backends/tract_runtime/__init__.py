"""tract, through its Python package."""
