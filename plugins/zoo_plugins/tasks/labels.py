"""The user's own labels, and the sentences that a zero-shot task makes of them."""

from collections.abc import Sequence
from string import Formatter

from zoo.plugin import UsageError

_MOST_LABELS = 1_000


def distinct_labels(labels: str | Sequence[str]) -> list[str]:
    given = [labels] if isinstance(labels, str) else labels
    unique = list(dict.fromkeys(label.strip() for label in given))
    if not unique or "" in unique:
        raise UsageError("a label is empty", "name each class in words: `--label sport`")
    if len(unique) > _MOST_LABELS:
        raise UsageError(
            f"there are {len(unique):,} labels, and the limit is {_MOST_LABELS:,}",
            "choose among broad labels first",
        )
    return unique


def hypothesis(template: str, label: str) -> str:
    """As `str.format` fills it, which is how transformers does."""
    try:
        fields = [part[1:] for part in Formatter().parse(template) if part[1] is not None]
    except ValueError:
        fields = []
    if fields != [("", "", None)] and set(fields) != {("0", "", None)}:
        raise UsageError(
            f"hypothesis_template is {template!r}, and needs one {{}} where the label goes",
            "--set 'hypothesis_template=This is about {}.'",
        )
    return template.format(label)
