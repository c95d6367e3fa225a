"""Real inputs that models are proved and measured on. Each folder's README has its credits."""
