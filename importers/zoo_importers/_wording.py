"""Lists of files and weights, short enough for a message."""

from collections.abc import Sequence

from zoo.plugin import Decline

MOST_FILES = 30


def some_of(names: Sequence[str], most: int) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + (f" and {more} more" if more > 0 else "")


def choose_one(what: str, files: Sequence[str]) -> Decline:
    """For a snapshot in which several files could be the model."""
    listed = ", ".join(files[:MOST_FILES]) + (", ..." if len(files) > MOST_FILES else "")
    hint = f"choose one, as in `--file {files[0]}`"
    return Decline(reason=f"{what}: {listed}", hint=hint, recognised=True)
