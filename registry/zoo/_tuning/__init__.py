"""`zoo tune`: the fastest form of a model, on any backend, that is still right."""
