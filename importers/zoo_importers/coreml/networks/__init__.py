"""Core ML's neural networks: the format of layers that came before ML Programs."""
