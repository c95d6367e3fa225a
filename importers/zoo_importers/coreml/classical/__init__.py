"""Core ML's pipelines, linear models, tree ensembles and feature engineering."""
