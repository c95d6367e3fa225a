"""Text to the same ids as transformers' tokenizers give, without transformers."""
