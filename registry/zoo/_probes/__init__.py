"""Finding what keeps a model from running on a backend, and the passes that lift it.

`diagnosis` tells the story: it runs a `subject` whole, then `blockers` runs probes of single nodes,
then `fixes` tries passes. Their worker's side is `sites`, `trace`, `cutter` and `rewrites`.
"""
