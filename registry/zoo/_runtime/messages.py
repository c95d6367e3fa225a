"""Conversations, as `predict(messages=...)` takes them."""

import base64
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from zoo._base.errors import UsageError

_PICTURE = {"type": "image"}
_PICTURE_KEYS = ("image", "path", "url", "image_url")
_HINT = 'give a list such as [{"role": "user", "content": "Hello."}]'


class Conversation(NamedTuple):
    messages: tuple[Mapping[str, Any], ...]
    """Where a picture was, they have the part `{"type": "image"}`."""
    pictures: tuple[Any, ...]
    """One for each such part. None where it only marked the place."""


def conversations(given: object) -> list[Conversation]:
    """Of one list of messages, of several, or of their JSON, which a table's cell holds."""
    if given is None:
        return []
    try:
        found = msgspec.json.decode(given) if isinstance(given, str) else given
        listed = found if isinstance(found, list | tuple) else ()
        are_several = listed and all(isinstance(each, list | tuple) for each in listed)
        return [_conversation(each) for each in (listed if are_several else [found])]
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError(f"the messages are no JSON: {error}", _HINT) from error


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def with_pictures(given: Any, change: Callable[[Any], Mapping[str, Any]]) -> Any:
    """Messages, with what `change` makes of each picture in place of its part."""
    if isinstance(given, list | tuple):
        return [with_pictures(each, change) for each in given]
    if not isinstance(given, Mapping):
        return given
    if given.get("type") in ("image", "image_url"):
        picture = next((given[key] for key in _PICTURE_KEYS if given.get(key) is not None), None)
        return change(_decoded(picture.get("url") if isinstance(picture, Mapping) else picture))
    return {k: with_pictures(v, change) if k == "content" else v for k, v in given.items()}


def _decoded(picture: Any) -> Any:
    if not (isinstance(picture, str) and picture.startswith("data:")):
        return picture
    try:
        return base64.b64decode(picture.partition(";base64,")[2])
    except ValueError as error:
        raise UsageError(f"a picture's data is no base64: {error}", "give its path") from error


def _conversation(given: object) -> Conversation:
    pictures = []

    def set_aside(picture: Any) -> Mapping[str, Any]:
        pictures.append(picture)
        return _PICTURE

    # Through JSON, they are a copy of plain values that can travel to a worker.
    messages = msgspec.json.decode(msgspec.json.encode(with_pictures(given, set_aside)))
    return Conversation(_checked(messages), tuple(pictures))


def _checked(messages: object) -> tuple[Mapping[str, Any], ...]:
    if not isinstance(messages, list) or not messages:
        raise UsageError("messages has to be a list of one or more messages", _HINT)
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise UsageError(f"message {number} has no role", _HINT)
        content = message.get("content")
        is_text = isinstance(content, str) or (
            isinstance(content, list) and all(p == _PICTURE or _is_text_part(p) for p in content)
        )
        if not is_text and not (content is None and message.get("tool_calls")):
            raise UsageError(f"the content of message {number} is no text", _HINT)
    return tuple(messages)


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str
