"""Greedy generation: text that a decoder writes token by token."""
