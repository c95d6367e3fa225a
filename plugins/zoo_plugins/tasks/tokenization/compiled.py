"""Runs the content of a tokenizer.json on the `tokenizers` library, release 0.23 or 1."""

import codecs
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import msgspec
import tokenizers

from zoo.plugin import ZooError
from zoo_plugins.tasks.tokenization.settings import AddedToken
from zoo_plugins.tasks.tokenization.tokenizer import Piece, Slot
from zoo_plugins.tasks.tokenization.vocabularies import model_kind

# A byte-level vocabulary writes a printable byte as itself, and the others from U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + rank): byte for rank, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}


class CompiledCodec:
    """Uses only what both releases have, which is ids: release 1 gives no offsets or words."""

    def __init__(
        self, steps: Mapping[str, Any], added: Iterable[AddedToken], lower_case: bool = False
    ) -> None:
        model = steps["model"]
        if lower_case:
            steps = {**steps, "normalizer": _lowering(steps.get("normalizer"))}
        numbered = _numbered(added, model["vocab"])
        # Truncation and padding that were saved with a tokenizer are its last user's, not ours.
        document = {"version": "1.0", **steps, "truncation": None, "padding": None}
        self.serialized = msgspec.json.encode(document | {"added_tokens": numbered})
        """The tokenizer.json that does all this, which the model's own file need not."""
        loaded = tokenizers.Tokenizer.from_str(self.serialized.decode())
        self._library: Any = loaded.compile() if hasattr(loaded, "compile") else loaded
        self._added = {token["id"]: token["content"] for token in numbered}
        self._unknown = model.get("unk_id", self.id_of(model.get("unk_token") or ""))
        self.kind = model_kind({"model": model})
        is_word_piece = self.kind == "WordPiece"
        self._prefix = model.get("continuing_subword_prefix") if is_word_piece else None
        self._suffix = model.get("end_of_word_suffix") or ""
        self._byte_level = b'"ByteLevel"' in msgspec.json.encode(
            [steps.get("pre_tokenizer"), steps.get("decoder")]
        )

    def encode(self, text: str) -> list[int]:
        try:
            return list(self._library.encode(text, add_special_tokens=False).ids)
        except Exception as error:  # The library raises no narrower type.
            raise ZooError(
                f"the model's tokenizer cannot encode the text: {error}",
                "import the model again with `--tokenizer SOURCE`",
            ) from error

    def pieces(self, text: str) -> list[Piece]:
        # A character may be spread over several tokens. It counts for the one that ends it.
        characters = codecs.getincrementaldecoder("utf-8")("replace")
        pieces = []
        for token_id in self.encode(text):
            token = self._library.id_to_token(token_id)
            if token_id == self._unknown:
                pieces.append(Piece(None, False if self._prefix else None))
            elif token_id in self._added:
                pieces.append(Piece(self._added[token_id], False))
            elif self._byte_level:
                pieces.append(Piece(characters.decode(bytes(_BYTES.get(c, 32) for c in token))))
            elif self._prefix:
                pieces.append(
                    Piece(token.removeprefix(self._prefix), token.startswith(self._prefix))
                )
            else:
                pieces.append(Piece(token.removesuffix(self._suffix).replace("▁", " ")))
        return pieces

    def word(self, token_id: int) -> str:
        token = self._added.get(token_id) or self._library.id_to_token(token_id)
        if token is None:  # Embedding tables are often rounded up past the vocabulary.
            return f"<{token_id}>"
        token = token.removesuffix(self._suffix)
        if self._byte_level and token_id not in self._added:
            return bytes(_BYTES.get(c, 32) for c in token).decode(errors="replace").strip()
        return str(token.replace("▁", " ").strip())

    def decode(self, ids: Sequence[int]) -> str:
        known = [token_id for token_id in ids if self._library.id_to_token(token_id) is not None]
        text = str(self._library.decode(known, skip_special_tokens=True))
        return (
            text.replace(self._suffix, " ").strip() if self._suffix and self._byte_level else text
        )

    def id_of(self, token: str) -> int | None:
        token_id: int | None = self._library.token_to_id(token)
        return token_id

    def template(self, texts: int) -> list[Slot]:
        """Where the file's own post-processor puts special tokens around one text or two."""
        probe = self.encode("a")
        joined = self._library.encode(*_as_arguments(self._library, ["a"] * texts))
        slots, at = [], 0
        while at < len(joined.ids):
            is_text = bool(probe) and joined.ids[at : at + len(probe)] == probe
            slots.append(Slot(None if is_text else joined.ids[at], joined.type_ids[at]))
            at += len(probe) if is_text else 1
        if sum(slot.token_id is None for slot in slots) != texts:
            raise ValueError("its template does not hold each text once")
        return slots


def _lowering(normalizer: Mapping[str, Any] | None) -> dict[str, Any]:
    steps = list(normalizer.get("normalizers", [normalizer])) if normalizer else []
    lower = {"type": "Lowercase"}
    return {"type": "Sequence", "normalizers": steps if lower in steps else [lower, *steps]}


def _as_arguments(library: Any, texts: list[str]) -> list[Any]:
    """Release 0.23 takes a pair as two arguments, and release 1 as one."""
    return texts if len(texts) == 1 or isinstance(library, tokenizers.Tokenizer) else [texts]


def _numbered(
    added: Iterable[AddedToken], vocabulary: Mapping[str, int] | list[tuple[str, float]]
) -> list[dict[str, Any]]:
    """The `added_tokens` of a tokenizer.json. A new token takes the next id after the others."""
    by_content = {token.content: token for token in added if token.content}
    ids = vocabulary
    if not isinstance(ids, Mapping):
        ids = {text: index for index, (text, _) in enumerate(ids) if text in by_content}
    new = itertools.count(len(vocabulary))
    return [
        {
            **msgspec.structs.asdict(token),
            "id": ids[content] if content in ids else next(new),
            "normalized": not token.special if token.normalized is None else token.normalized,
        }
        for content, token in by_content.items()
    ]
