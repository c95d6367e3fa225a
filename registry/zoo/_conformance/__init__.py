"""What the host relies on in each kind of plugin, as checks. `zoo.testing` is their face."""
