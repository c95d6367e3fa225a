"""What a model is asked. It is checked in the caller's process, and may travel to a worker."""

import numbers
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo._base.errors import UsageError, ZooError
from zoo._tasks.media_files import opened
from zoo._tasks.names import TASKS, input_kind
from zoo._types.model import Model

OnText = Callable[[str], object]
"""Is given each further piece of a text that is being written."""

_CLASSIFYING_TASKS = ("text-classification", "zero-shot-classification")
_RANKING_TASKS = ("sentence-similarity", "text-ranking")
_PAIR_TASKS = (*_CLASSIFYING_TASKS, *_RANKING_TASKS, "question-answering")
_LONGEST_TEXT = 1_000_000
_MOST_LABELS = 1_000
# Such as /dev/stdin, which is another file in each process.
_OWN_FILES = ("/dev/std", "/dev/fd/", "/proc/self/")
_EXAMPLES = {"text": '--text "Some words."', "image": "--image FILE", "audio": "--audio FILE"}
_NOUNS = {"text": "text", "image": "an image", "audio": "audio"}


@dataclass(frozen=True, kw_only=True)
class Request:
    kind: str
    """`text`, `image` or `audio`."""
    items: Sequence[Any]
    """Each gets an answer: a picture, a sound, or the texts that the task reads together."""
    labels: Sequence[str] = ()
    top_k: int = 5
    max_new_tokens: int | None = None


def make_request(
    model: Model,
    *,
    text: str | Sequence[str] | None = None,
    text_pair: str | Sequence[str] | None = None,
    image: Any = None,
    audio: Any = None,
    labels: Sequence[str] | None = None,
    top_k: int = 5,
    max_new_tokens: int | None = None,
) -> Request:
    """Refuses what the model's task cannot take, before the wait for the model."""
    inputs = {"text": text, "image": image, "audio": audio}
    given = [kind for kind, value in inputs.items() if value is not None]
    kind = _kind_of(model, given)
    _check_count("top_k", top_k, "answers")
    if max_new_tokens is not None:
        _check_count("max_new_tokens", max_new_tokens, "tokens")
    classes = () if labels is None else _labels(model, labels)
    if text_pair is not None and (classes or model.task not in _PAIR_TASKS):
        raise UsageError(
            f"{'labels are chosen for' if classes else f'{model.task} takes'} no pair of texts",
            "leave out `--text-pair`, or in Python `text_pair=`",
        )
    items: Sequence[Any]
    if kind != "text":
        items = [_portable(medium, kind) for medium in _media(inputs[kind], kind)]
    elif text_pair is not None:
        items = _pairs(model, _texts(text, "text"), _texts(text_pair, "text_pair"))
    else:
        items = _text_items(model, _texts(text, "text"), labelled=bool(classes))
    return Request(
        kind=kind,
        items=items,
        labels=classes,
        top_k=top_k,
        max_new_tokens=max_new_tokens,
    )


def one_or_all(answers: list[Any]) -> Any:
    return answers[0] if len(answers) == 1 else answers


def _text_items(model: Model, texts: list[str], *, labelled: bool) -> list[list[str]]:
    if model.task in (*_RANKING_TASKS, "question-answering"):
        return [texts]
    if len(texts) > 1 and not labelled and model.task in _CLASSIFYING_TASKS:
        from zoo._tasks.stored_model import entailment_class

        if entailment_class(model) is not None:
            if len(texts) > 2:
                raise UsageError(
                    f"{model.name} judges entailment, so it takes one text or a pair, "
                    f"not {len(texts)}",
                    "give each premise as `--text`, and each hypothesis as `--text-pair`",
                )
            return [texts]
    return [[text] for text in texts]


def _pairs(model: Model, firsts: list[str], seconds: list[str]) -> list[list[str]]:
    if len(firsts) == 1 and model.task in _RANKING_TASKS:
        return [firsts + seconds]
    if len(firsts) != len(seconds):
        raise UsageError(
            f"the pairs are uneven: {len(firsts)} of text, and {len(seconds)} of text_pair",
            "give one `--text-pair` for each `--text`",
        )
    return [list(pair) for pair in zip(firsts, seconds, strict=True)]


def _media(value: Any, kind: str) -> list[Any]:
    """A list holds several, unless it is one sound's samples, alone or with their rate."""
    if not isinstance(value, list | tuple) or any(isinstance(v, numbers.Real) for v in value[:2]):
        return [value]
    if not value:
        raise UsageError(f"{kind} is an empty list", f"give `{_EXAMPLES[kind]}`")
    return list(value)


def _kind_of(model: Model, given: Sequence[str]) -> str:
    name, task = model.name, model.task
    nouns = " and ".join(_NOUNS[kind] for kind in given)
    if (kind := input_kind(task)) is None:
        raise ZooError(
            f"{name} has no task, so {nouns or 'text'} means nothing to it"
            if task is None
            else f"zoo cannot answer {name}'s task, {task}",
            "run it on arrays with `--inputs FILE.npz`, or import it again with `--task` "
            f"and one of {', '.join(TASKS)}",
        )
    if list(given) != [kind]:
        raise UsageError(
            f"{name} takes {_NOUNS[kind]} for {task}, and was given {nouns or 'nothing'}",
            f"give `{_EXAMPLES[kind]}`, or in Python `{kind}=`",
        )
    return kind


def _check_count(name: str, count: object, of: str) -> None:
    if not hasattr(count, "__index__") or count.__index__() < 1:
        raise UsageError(f"{name} is {count!r}", f"ask for a whole number of {of}, 1 or more")


def _portable(medium: Any, kind: str) -> Any:
    """The same for a worker, which has a working directory of its own and no open files."""
    if isinstance(medium, os.PathLike) or (isinstance(medium, str) and "://" not in medium):
        path = Path(os.path.expanduser(medium)).absolute()  # noqa: PTH111 - it never raises
        if not str(path).startswith(_OWN_FILES):
            return path
        with opened(path, kind) as (file, _):
            return file.read()
    return medium.read() if hasattr(medium, "read") else medium


def _labels(model: Model, labels: Sequence[str]) -> list[str]:
    if model.task not in _CLASSIFYING_TASKS:
        raise UsageError(
            f"labels are for zero-shot-classification, and {model.name}'s task is {model.task}",
            "leave them out",
        )
    unique = list(dict.fromkeys(label.strip() for label in _texts(labels, "labels")))
    if "" in unique:
        raise UsageError("a label is empty", "name each class in words: `--label sport`")
    if len(unique) > _MOST_LABELS:
        raise UsageError(
            f"there are {len(unique):,} labels, and the limit is {_MOST_LABELS:,}",
            "choose among broad labels first",
        )
    return unique


def _texts(value: object, name: str) -> list[str]:
    texts: list[Any] = (
        list(value) if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    )
    if not texts or not all(isinstance(each, str) for each in texts):
        raise UsageError(
            f"{name} has to be a string, or a list of them", f'pass {name}="Some words"'
        )
    for each in texts:
        if len(each) > _LONGEST_TEXT:
            raise UsageError(
                f"the text has {len(each):,} characters, and the limit is {_LONGEST_TEXT:,}",
                "split it into passages",
            )
        try:
            each.encode()
        except UnicodeEncodeError as error:
            raise UsageError(
                f"the text is not valid Unicode at character {error.start + 1}",
                "convert it to UTF-8, and check the terminal's encoding",
            ) from error
    return texts
