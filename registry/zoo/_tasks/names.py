"""The tasks that can be run, by the Hub's names for them."""

TASKS: tuple[str, ...] = (
    "feature-extraction",
    "fill-mask",
    "question-answering",
    "sentence-similarity",
    "text-classification",
    "text-ranking",
    "token-classification",
)
"""Each is answered by the module of this package that has its name."""
