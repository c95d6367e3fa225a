"""A coverage report as JSON, Markdown and HTML, and against a baseline."""
