"""The types that plugins and the host exchange. `zoo.plugin` is their public face."""
