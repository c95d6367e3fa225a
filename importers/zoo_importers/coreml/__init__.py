"""Core ML models: ML Programs, neural networks, pipelines and classical models."""
