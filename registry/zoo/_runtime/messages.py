"""Conversations, as `predict(messages=...)` takes them."""

from collections.abc import Mapping
from typing import Any

import msgspec

from zoo._base.errors import UsageError

Conversation = tuple[Mapping[str, Any], ...]

_HINT = 'give a list such as [{"role": "user", "content": "Hello."}]'


def conversations(given: object) -> list[Conversation]:
    """Of one list of messages, of several, or of their JSON, which a table's cell holds."""
    if given is None:
        return []
    try:  # Through JSON, they are a copy of plain values that can travel to a worker.
        found = msgspec.json.decode(given if isinstance(given, str) else msgspec.json.encode(given))
    except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
        raise UsageError(f"the messages are no JSON: {error}", _HINT) from error
    are_several = isinstance(found, list) and found and all(isinstance(c, list) for c in found)
    return [_checked(each) for each in (found if are_several else [found])]


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _checked(messages: object) -> Conversation:
    if not isinstance(messages, list) or not messages:
        raise UsageError("messages has to be a list of one or more messages", _HINT)
    for number, message in enumerate(messages, 1):
        if not isinstance(message, dict) or not isinstance(message.get("role"), str):
            raise UsageError(f"message {number} has no role", _HINT)
        content = message.get("content")
        is_text = isinstance(content, str) or (
            isinstance(content, list) and all(map(_is_text_part, content))
        )
        if not is_text and not (content is None and message.get("tool_calls")):
            raise UsageError(f"the content of message {number} is no text", _HINT)
    return tuple(messages)


def _is_text_part(part: object) -> bool:
    return isinstance(part, dict) and part.get("type") == "text" and type(part.get("text")) is str
