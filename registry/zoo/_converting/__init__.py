"""Making a model's files from its source or its parent, in a worker. `_importing` asks for it."""
