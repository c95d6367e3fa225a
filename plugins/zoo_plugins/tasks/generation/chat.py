"""A conversation, written out by the model's chat template."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

from zoo.plugin import UsageError, ZooError, warn
from zoo_plugins.tasks.stored_model import read_json

if TYPE_CHECKING:
    from jinja2 import Template

Render = Callable[..., str]

_MARK = "zoo-writes-on-from-here"


def chat_prompt(
    folder: Path,
    variables: Mapping[str, Any],
    messages: Sequence[Mapping[str, Any]],
    sees: bool = False,
) -> str | None:
    """The conversation up to where the reply starts. None if the model has no template.

    If the last message is the assistant's, the reply carries it on, as in transformers' pipeline.
    """
    try:
        if not (source := template_source(folder, sees)):
            return None
        render = partial(_compiled(source).render, {"tools": None, "documents": None, **variables})
        return _prompt(render, messages)
    except ZooError:
        raise
    except Exception as error:  # A template is a program, and can raise anything.
        raise ZooError(
            f"the model's chat template fails: {type(error).__name__}: {error}",
            "repair it at the source, then run `zoo import SOURCE --force`",
        ) from error


def _prompt(render: Render, messages: Sequence[Mapping[str, Any]]) -> str:
    if any(isinstance(each.get("content"), list) for each in messages) and not _reads_parts(render):
        messages = list(map(_joined, messages))
    *earlier, last = messages
    if carries_on := last["role"] == "assistant":
        last = {**last, "content": _marked(last.get("content") or "")}
    prompt = render(messages=[*earlier, last], add_generation_prompt=not carries_on)
    for role in dict.fromkeys(each["role"] for each in messages if each["role"] != "assistant"):
        if _is_left_out(render, messages, role):
            warn(f"the model's chat template leaves out the messages whose role is {role}")
    return _before_the_mark(prompt) if carries_on else prompt


def _reads_parts(render: Render) -> bool:
    """Given a list of parts, a template for plain text fails, drops it or prints its brackets."""
    message = {"role": "user", "content": [{"type": "text", "text": _MARK}]}
    try:
        prompt = render(messages=[message], add_generation_prompt=True)
    except Exception:
        return False
    return _MARK in prompt and repr(_MARK) not in prompt


def _joined(message: Mapping[str, Any]) -> Mapping[str, Any]:
    if not isinstance(parts := message.get("content"), list):
        return message
    return {**message, "content": "".join(part.get("text", "") for part in parts)}


def _is_left_out(render: Render, messages: Sequence[Mapping[str, Any]], role: str) -> bool:
    marked = [
        {**each, "content": _marked(each.get("content") or "")} if each["role"] == role else each
        for each in messages
    ]
    with suppress(Exception):  # It may parse their text.
        return _MARK not in render(messages=marked, add_generation_prompt=True)
    return False


def _marked(content: str | list[dict[str, Any]]) -> Any:
    """The space after the mark shows whether the template trims its messages."""
    if isinstance(content, str):
        return f"{content}{_MARK} "
    if not content or "text" not in content[-1]:
        content = [*content, {"type": "text", "text": ""}]
    return [*content[:-1], {**content[-1], "text": _marked(content[-1]["text"])}]


def _before_the_mark(prompt: str) -> str:
    before, mark, after = prompt.rpartition(_MARK)
    if not mark:
        raise UsageError(
            "the model's chat template leaves out the assistant's last message",
            "end the messages with one of the user's",
        )
    return before if after.startswith(" ") else before.rstrip()


def template_source(folder: Path, sees: bool) -> Any:
    """A model that `sees` has its processor's template, which may differ from its tokenizer's."""
    if (own_file := folder / "chat_template.jinja").is_file():
        return own_file.read_text(encoding="utf-8")
    files = ["tokenizer_config.json", "chat_template.json"]
    if sees:
        files = ["chat_template.json", "processor_config.json"]
    found = next(filter(None, (read_json(folder / f).get("chat_template") for f in files)), None)
    if isinstance(found, list):
        found = {each["name"]: each["template"] for each in found}
    return found["default"] if isinstance(found, dict) else found


@lru_cache(maxsize=8)
def _compiled(source: str) -> "Template":
    """The template comes with a download, so it runs in jinja's sandbox."""
    from jinja2.ext import Extension, loopcontrols
    from jinja2.sandbox import ImmutableSandboxedEnvironment

    class Generation(Extension):
        """`{% generation %}` marks the replies for training, and prints them as they are."""

        tags = {"generation"}  # noqa: RUF012 - jinja declares it so

        def parse(self, parser: Any) -> Any:
            next(parser.stream)
            return parser.parse_statements(("name:endgeneration",), drop_needle=True)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, loopcontrols]
    )
    environment.filters["tojson"] = _to_json
    environment.globals.update(raise_exception=_refuse, strftime_now=_now)
    return environment.from_string(source)


def _to_json(value: object, ensure_ascii: bool = False, **layout: Any) -> str:
    """jinja's own filter escapes HTML."""
    return json.dumps(value, ensure_ascii=ensure_ascii, **layout)


def _refuse(message: str) -> NoReturn:
    raise UsageError(
        f"the model's chat template refuses these messages: {message}",
        "change the messages, or write the whole prompt yourself and give `--raw`",
    )


def _now(pattern: str) -> str:
    return datetime.now().strftime(pattern)
