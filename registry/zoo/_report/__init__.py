"""A coverage report: its types, formats, baselines and merging."""
