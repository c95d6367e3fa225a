"""From text to a model's inputs, and from its outputs to an answer."""
