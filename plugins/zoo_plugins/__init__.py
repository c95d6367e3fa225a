"""The built-in sources, passes, backends and exporters."""
