"""Whether graphs give the answers that they should.

`verdict` decides an import's status, and `variants` that of a model in lower precision. Both go
through `check`, which has a worker make cases (`references`) and run them (`judge`).
"""
