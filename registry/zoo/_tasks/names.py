"""The tasks that can be run, by the Hub's names for them."""

import difflib

from zoo._base.errors import ZooError

TEXT_TASKS = (
    "feature-extraction",
    "fill-mask",
    "question-answering",
    "sentence-similarity",
    "text-classification",
    "text-ranking",
    "token-classification",
    "zero-shot-classification",
)
WRITING_TASKS = ("summarization", "text-generation", "text2text-generation", "translation")
"""These read text too, and answer with text."""
IMAGE_TASKS = (
    "image-classification",
    "image-feature-extraction",
    "image-to-text",
    "object-detection",
)
AUDIO_TASKS = ("audio-classification", "automatic-speech-recognition")

TASKS = tuple(sorted((*TEXT_TASKS, *WRITING_TASKS, *IMAGE_TASKS, *AUDIO_TASKS)))


def input_kind(task: str | None) -> str | None:
    """What a task is given: `text`, `image` or `audio`. None for a task that cannot be run."""
    if task not in TASKS:
        return None
    return "image" if task in IMAGE_TASKS else "audio" if task in AUDIO_TASKS else "text"


def check_spelling(task: str | None) -> None:
    """Any of the Hub's tasks may label a model, but one that is a slip away from ours is a typo."""
    for nearest in difflib.get_close_matches((task or "").lower(), TASKS, n=1, cutoff=0.88):
        if nearest != task:
            raise ZooError(f"there is no task called {task}", f"did you mean {nearest}?")
