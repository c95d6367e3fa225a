"""The folder that transformers.js opens."""
