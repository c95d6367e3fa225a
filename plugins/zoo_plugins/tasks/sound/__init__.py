"""From sound to a model's inputs, and from CTC scores to text."""
