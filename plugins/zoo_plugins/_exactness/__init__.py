"""Refusing the values that a runtime would change, since it computes in a narrower type."""
