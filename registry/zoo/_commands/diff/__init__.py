"""`zoo diff`: `diff` runs the model, and `bisection` narrows a failure down with its `pieces`."""
