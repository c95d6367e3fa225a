"""How many of transformers' model types import verified. Run it as `python -m benchmarks.sweep`."""
