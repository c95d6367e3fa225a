"""Checkpoints of timm, as it saves them for the Hub."""
