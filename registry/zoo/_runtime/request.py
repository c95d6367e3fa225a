"""What a model is asked. It is checked in the caller's process, and may travel to a worker."""

import numbers
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo._base.errors import UsageError, ZooError
from zoo._plugins.tasks import task_names, task_spec
from zoo._runtime.messages import Conversation, conversations, text_of
from zoo._types.model import Model
from zoo._types.specs import TaskSpec

RESERVED = frozenset(
    "self text text_pair image audio on_text model backend inputs output force "  # noqa: SIM905
    "messages data items batch_size on_result".split()
)
"""`Session.predict` and `Zoo.run` have these parameters, so no task can have them as settings."""

_LONGEST_TEXT = 1_000_000
_LONGEST_STREAM = 2**31
# Such as /dev/stdin, which is another file in each process.
OWN_FILES = ("/dev/std", "/dev/fd/", "/proc/self/")
_FLAGS = {
    "text": '--text "Some words."',
    "text_pair": '--text-pair "More words."',
    "image": "--image FILE",
    "audio": "--audio FILE",
    "messages": "--messages FILE.json",
}
_NOUNS = {
    "text": "text",
    "text_pair": "a second text",
    "image": "an image",
    "audio": "audio",
    "messages": "messages",
}


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of one call of `predict`. None of the task's own code has seen them."""

    task: TaskSpec
    texts: Sequence[str]
    pairs: Sequence[str]
    images: Sequence[Any]
    sounds: Sequence[Any]
    conversations: Sequence[Conversation]
    settings: Mapping[str, Any]


def make_request(
    model: Model,
    /,
    *,
    text: str | Sequence[str] | None = None,
    text_pair: str | Sequence[str] | None = None,
    image: Any = None,
    audio: Any = None,
    messages: Any = None,
    **settings: Any,
) -> Request:
    """A setting that is None keeps the task's default."""
    inputs = {"text": text, "text_pair": text_pair, "image": image, "audio": audio}
    inputs["messages"] = messages
    check_settings(settings)
    if text is not None and messages is not None:
        raise UsageError("both a text and messages are given", "make the text the last message")
    chats = [
        Conversation(chat, tuple(_portable(each, "image") for each in pictures))
        for chat, pictures in conversations(messages)
    ]
    for chat in chats:
        checked_texts("".join(map(text_of, chat.messages)), "messages")
    given = [kind for kind, value in inputs.items() if value is not None]
    given += ["image"] * (image is None and any(chat.pictures for chat in chats))
    return Request(
        task=_task_that_takes(model, given),
        texts=checked_texts(text, "text"),
        pairs=checked_texts(text_pair, "text_pair"),
        images=_media(image, "image"),
        sounds=_media(audio, "audio"),
        conversations=chats,
        settings={key: value for key, value in settings.items() if value is not None},
    )


def check_settings(settings: Mapping[str, Any]) -> None:
    """A tokenizer may get their texts too."""
    for key, value in settings.items():
        for each in value if isinstance(value, list | tuple) else [value]:
            if isinstance(each, str):
                checked_texts(each, key)


def check_has_task(model: Model, given: Sequence[str] = ()) -> TaskSpec:
    name = model.name
    if (task := task_spec(model.task)) is None:
        raise ZooError(
            f"{name} has no task, so {_in_words(given) or 'text'} means nothing to it"
            if model.task is None
            else f"no installed plugin answers {name}'s task, {model.task}",
            "run it on arrays with `--inputs FILE.npz`, or import it again with `--task` "
            f"and one of {', '.join(task_names())}",
        )
    return task


def _task_that_takes(model: Model, given: Sequence[str]) -> TaskSpec:
    name, task = model.name, check_has_task(model, given)
    unwanted = {*given} - {*task.takes, *task.may_take}
    if unwanted == {"text_pair"}:
        raise UsageError(
            f"{task.name} takes no pair of texts",
            "leave out `--text-pair`, or in Python `text_pair=`",
        )
    has = {*given, "text"} if "messages" in given else {*given}
    if unwanted or not given or not {*task.takes} <= has:
        wanted = task.takes or task.may_take[:1]
        takes = _in_words(task.takes) or _in_words(task.may_take, " or ")
        raise UsageError(
            f"{name} takes {takes} for {task.name}, and was given {_in_words(given) or 'nothing'}",
            f"give `{' '.join(_FLAGS[kind] for kind in wanted)}`, "
            f"or in Python `{', '.join(f'{kind}=' for kind in wanted)}`",
        )
    return task


def _in_words(kinds: Sequence[str], between: str = " and ") -> str:
    return between.join(_NOUNS[kind] for kind in kinds)


def checked_texts(value: object, name: str) -> list[str]:
    if value is None:
        return []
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


def _media(value: Any, kind: str) -> list[Any]:
    """A list holds several, unless it is one sound's samples, alone or with their rate."""
    if value is None:
        return []
    if not isinstance(value, list | tuple) or any(isinstance(v, numbers.Real) for v in value[:2]):
        value = [value]
    if not value:
        raise UsageError(f"{kind} is an empty list", f"give `{_FLAGS[kind]}`")
    return [_portable(medium, kind) for medium in value]


def _portable(medium: Any, kind: str) -> Any:
    """The same for a worker, which has a working directory of its own and no open files."""
    if isinstance(medium, os.PathLike) or (isinstance(medium, str) and "://" not in medium):
        path = Path(os.path.expanduser(medium)).absolute()  # noqa: PTH111 - it never raises
        return _drained(path, kind) if str(path).startswith(OWN_FILES) else path
    return medium.read() if hasattr(medium, "read") else medium


def _drained(pipe: Path, kind: str) -> bytes:
    content = bytearray()
    try:
        with pipe.open("rb") as file:
            while block := file.read(2**20):
                content += block
                if len(content) > _LONGEST_STREAM:
                    raise ZooError(
                        f"the {kind} is a stream of more than 2 GiB", "give it as a file"
                    )
    except OSError as error:
        raise ZooError(f"{pipe}: {error.strerror}", f"give the path of an {kind} file") from error
    return bytes(content)
