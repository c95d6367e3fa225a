"""An import: resolve, convert, transform, verify, publish."""
