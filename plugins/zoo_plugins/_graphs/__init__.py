"""Graph code that several built-in plugins share."""
