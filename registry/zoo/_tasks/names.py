"""The tasks that can be run, by the Hub's names for them."""

import difflib

from zoo._errors import ZooError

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


def check_spelling(task: str | None) -> None:
    """Any of the Hub's tasks may label a model, but one that is a slip away from ours is a typo."""
    for nearest in difflib.get_close_matches((task or "").lower(), TASKS, n=1, cutoff=0.88):
        if nearest != task:
            raise ZooError(f"there is no task called {task}", f"did you mean {nearest}?")
