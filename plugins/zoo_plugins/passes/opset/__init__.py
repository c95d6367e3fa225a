"""The `opset` pass: the same computation in an older or newer opset of the default domain."""
