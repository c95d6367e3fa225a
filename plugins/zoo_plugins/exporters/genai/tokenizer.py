"""The tokenizer and the chat template, in the terms that genai's own tokenizer follows.

That one passes over most steps of a tokenizer.json without a word. So it gets a file of its own,
with each step put as one that it takes, and the model's files stay as they are for other readers.
"""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo.plugin import ZooError
from zoo_plugins.exporters.genai.config import OTHER_WAY
from zoo_plugins.tasks.generation.chat import chat_prompt, template_source
from zoo_plugins.tasks.text.model import TextModel
from zoo_plugins.tasks.tokenization.compiled import CompiledCodec

Step = Mapping[str, Any]

CONVERSATION = (
    {"role": "user", "content": "Name a colour."},
    {"role": "assistant", "content": "Blue."},
    {"role": "user", "content": "And 2 more?"},
)

_OWN_FILE = "genai_tokenizer.json"
_GPT2_WORDS = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
_UNICODE_FORMS = ("NFC", "NFD", "NFKC", "NFKD")
_OPTIONAL = ("tools", "documents")
_SPACE = "▁"


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """A tokenizer as genai needs it, and what it leaves to the program that calls it."""

    document: Mapping[str, Any]
    template: str | None
    padding: int
    unicode_form: str | None = None
    before_text: str = ""
    """What becomes of a space that starts a prompt: `drop`, `add`, or nothing."""
    strips_answer: bool = False


def dialect_of(model: TextModel) -> Dialect:
    codec, name = model.tokenizer.codec, model.model.name
    if not isinstance(codec, CompiledCodec) or codec.kind != "BPE":
        raise ZooError(f"{name}'s tokenizer is no BPE, which zoo needs for genai", OTHER_WAY)
    document = json.loads(codec.serialized)
    steps = [
        *_steps(document.get("normalizer"), "normalizers"),
        *_steps(document.get("pre_tokenizer"), "pretokenizers"),
    ]
    form = next((step["type"] for step in steps if step["type"] in _UNICODE_FORMS), None)
    steps = [step for step in steps if step["type"] != form]
    template = template_source(model.model.assets, sees=False)
    chat = chat_prompt(model.model.assets, model.tokenizer.special, CONVERSATION)
    added = [token["content"] for token in document["added_tokens"]]

    if any(step["type"] == "ByteLevel" for step in steps):
        patterns = [pattern for step in steps for pattern in _patterns(name, step)]
        splits = [{"type": "Split", "pattern": {"Regex": each}} for each in patterns]
        own = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": splits}}
        own["decoder"] = {"type": "ByteLevel"}
        before = "add" if any(step.get("add_prefix_space") for step in steps) else ""
        strips = False
    else:
        everywhere, before = _prefixing(name, steps, chat, added)
        decoders: list[Step] = [{"type": "Replace", "pattern": {"String": _SPACE}, "content": " "}]
        # From this step genai concludes that a space goes before each stretch of text.
        decoders += [{"type": "Strip", "content": " "}] * everywhere
        own = {"decoder": {"type": "Sequence", "decoders": decoders}}
        ending = _steps(document.get("decoder"), "decoders")
        strips = any(step["type"] in ("Strip", "Metaspace") for step in ending)
    if template:
        template = _spelled_out(template, model.tokenizer.special)
        if before == "add":
            template, before = "{{ ' ' }}" + template, ""
    return Dialect(
        document={"added_tokens": document["added_tokens"], "model": document["model"], **own},
        template=template,
        padding=_padding(model, document, chat),
        unicode_form=form,
        before_text=before,
        strips_answer=strips,
    )


def write_tokenizer(model: TextModel, dialect: Dialect, folder: Path) -> None:
    """genai lays tokenizer_module.json over tokenizer_config.json, and nothing else reads it."""
    tokenizer = model.tokenizer
    first, last = tokenizer.single[0].token_id, tokenizer.single[-1].token_id
    # Only under Gemma's name does it read a text whole, as SentencePiece does.
    kind = "PreTrained" if "pre_tokenizer" in dialect.document else "Gemma"
    module = {
        **tokenizer.special,
        "tokenizer_class": f"{kind}Tokenizer",
        "tiktoken_file": _OWN_FILE,  # Despite the key, the suffix decides how it is read.
        "add_bos_token": first is not None,
        "add_eos_token": last is not None,
        "clean_up_tokenization_spaces": False,
        "model_max_length": 1e30,
        "chat_template": dialect.template or "",
    }
    if not (needed := folder / "tokenizer_config.json").exists():
        needed.write_text("{}\n")
    for name, content in (("tokenizer_module.json", module), (_OWN_FILE, dialect.document)):
        (folder / name).write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")


def _spelled_out(template: str, special: Mapping[str, str]) -> str:
    """With what transformers arranges around a template, and genai does not: its variables, and
    the trimming of white space beside a block."""
    from jinja2 import Environment

    unset = (f"{{% if not {n} %}}{{% set {n} = none %}}{{% endif %}}" for n in _OPTIONAL)
    named = (
        f"{{% set {role} = {json.dumps(token, ensure_ascii=False)} %}}"
        for role, token in special.items()
        if role in template
    )
    tokens = Environment(trim_blocks=True, lstrip_blocks=True).lex(template)
    trimmed = (text.rstrip() if kind.endswith("_end") else text for _, kind, text in tokens)
    return "".join((*unset, *named, *trimmed, "\n"))  # Each reader drops one last line break.


def _steps(step: Step | None, key: str) -> Iterator[Step]:
    if step and step["type"] == "Sequence":
        for each in step[key]:
            yield from _steps(each, key)
    elif step:
        yield step


def _patterns(name: str, step: Step) -> list[str]:
    """A step of a byte-level tokenizer, as patterns whose matches are set apart."""
    match step:
        case {"type": "ByteLevel"}:
            return [_GPT2_WORDS] if step.get("use_regex", True) else []
        case {"type": "Digits"}:
            return [r"\p{N}" if step.get("individual_digits") else r"\p{N}+"]
        case {"type": "Split", "pattern": {"Regex": str(pattern)}} if (
            step["behavior"],
            step.get("invert", False),
        ) in (("Isolated", False), ("Removed", True)):
            return [pattern]
    raise _lacking(name, step)


def _prefixing(
    name: str, steps: list[Step], chat: str | None, added: list[str]
) -> tuple[bool, str]:
    """Whether genai should put a space before all text between special tokens, which is the one
    way that it knows, and what then has to be done at the start of a prompt."""
    scheme = "never"
    for step in steps:
        match step:
            case {"type": "Prepend", "prepend": "▁"}:
                scheme = "regardless"
            case {"type": "Metaspace"}:
                scheme = step.get("prepend_scheme", "always")
            case {"type": "Replace" | "Split", "pattern": {"String": " "}}:
                pass
            case _:
                raise _lacking(name, step)
    if scheme in ("never", "regardless"):
        return scheme == "regardless", ""
    # Metaspace puts none before a space.
    if chat is None:
        return True, "drop"
    first, *later = re.split("|".join(map(re.escape, added)), chat)
    if scheme == "always" and any(text[:1].strip(" ") for text in later):
        return True, ""
    return False, "add" if first[:1].strip(" ") else ""


def _padding(model: TextModel, document: Mapping[str, Any], chat: str | None) -> int:
    """In a batch genai masks each token with this id, so it should be in no prompt."""
    tokenizer = model.tokenizer
    used = {*tokenizer.codec.encode(chat or ""), *tokenizer.join([]).ids}
    special = [token["id"] for token in document["added_tokens"] if token["special"]]
    named = [tokenizer.special_id(f"{role}_token") for role in ("pad", "unk", "eos")]
    known = [each for each in (*named, *special) if each is not None]
    known = [each for each in known if each < (model.vocabulary_size or each + 1)]
    return next((each for each in known if each not in used), known[0] if known else 0)


def _lacking(name: str, step: Step) -> ZooError:
    return ZooError(f"{name}'s tokenizer has a step {step['type']}, which genai's lacks", OTHER_WAY)
