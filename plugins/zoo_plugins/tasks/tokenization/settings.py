"""A tokenizer's options and added tokens, gathered from its files by transformers' precedence."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.tokenization.tokenizer import Role

_ROLES = tuple(f"{role}_token" for role in ("bos", "eos", "unk", "sep", "pad", "cls", "mask"))


class AddedToken(msgspec.Struct, frozen=True):
    """A token that is matched in the text before the rest is split."""

    content: str
    special: bool = False
    normalized: bool | None = None
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


@dataclass(frozen=True, kw_only=True)
class Settings:
    folder: Path
    options: dict[str, Any]
    serialized: dict[str, Any]
    """The content of tokenizer.json, or nothing."""
    numbered: dict[int, AddedToken]
    """The added tokens that the files give an id."""

    def special_tokens(self, defaults: Mapping[Role, str | AddedToken]) -> dict[Role, AddedToken]:
        """The special tokens by role, in the order in which missing ones get their ids."""
        given = {**dict.fromkeys(_ROLES), **defaults, **self.options}
        if isinstance(named := self.options.get("extra_special_tokens"), dict):
            given |= named
        return {
            role: _special(token)
            for role, token in given.items()
            if role.endswith("_token") and token and isinstance(token, str | dict | AddedToken)
        }

    def unnumbered(
        self, special: Mapping[Role, AddedToken], default_extras: Sequence[str | AddedToken]
    ) -> list[AddedToken]:
        """The special tokens that are still to be added."""
        extras = self.options.get("extra_special_tokens")
        if not extras or not isinstance(extras, list):
            extras = self.options.get(
                "additional_special_tokens", default_extras if extras is None else ()
            )
        known = {token.content for token in self.numbered.values()}
        tokens = [*special.values(), *map(_special, extras or ())]
        return [token for token in tokens if token.content not in known]


def read_settings(folder: Path) -> Settings:
    options = read_json(folder / "tokenizer_config.json")
    serialized = read_json(folder / "tokenizer.json")
    if "added_tokens_decoder" in options:
        listed = options["added_tokens_decoder"]
        numbered = {int(index): _added(token) for index, token in listed.items()}
    else:
        options |= read_json(folder / "special_tokens_map.json")
        special = Settings(folder=folder, options=options, serialized={}, numbered={})
        names = {token.content for token in special.unnumbered(special.special_tokens({}), ())}
        numbered = {
            index: AddedToken(content, special=content in names)
            for content, index in read_json(folder / "added_tokens.json").items()
        }
        numbered |= serialized_tokens(serialized)
    return Settings(folder=folder, options=options, serialized=serialized, numbered=numbered)


def serialized_tokens(serialized: Mapping[str, Any]) -> dict[int, AddedToken]:
    """The added tokens of a tokenizer.json."""
    return {token["id"]: _added(token) for token in serialized.get("added_tokens", ())}


def _added(fields: Mapping[str, Any]) -> AddedToken:
    return msgspec.convert(fields, AddedToken)


def _special(token: str | Mapping[str, Any] | AddedToken) -> AddedToken:
    if isinstance(token, AddedToken):
        return token
    return _added(
        {"content": token, "special": True}
        if isinstance(token, str)
        else {**token, "special": True}
    )
