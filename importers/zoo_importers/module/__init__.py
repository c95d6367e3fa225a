"""A `torch.nn.Module`: a live one, or the one that a Python file makes."""
