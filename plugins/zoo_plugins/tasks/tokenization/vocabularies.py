"""A vocabulary out of tokenizer.json, or out of the older files that stand in for it."""

import base64
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.tokenization.settings import AddedToken, Settings

SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "spiece.model", "spm.model")
VOCABULARY_FILES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    *SENTENCEPIECE_FILES,
    "tokenizer.model",
)
"""A folder with none of these has no tokenizer."""

_PLAIN_PIECE, _CONTROL_PIECE, _USER_PIECE = 1, 3, 4


@dataclass(frozen=True)
class ScoredPieces:
    """A SentencePiece vocabulary."""

    pieces: list[tuple[str, float]]
    charsmap: str | None
    """The normaliser's compiled table, in base64."""
    controls: tuple[str, ...] | None = None
    """The control pieces of a SentencePiece file. None when tokenizer.json was read."""


def model_kind(serialized: dict[str, Any]) -> str:
    """The algorithm of a tokenizer.json. Early files leave it to be told from the fields."""
    model = serialized["model"]
    if "type" in model:
        return str(model["type"])
    if isinstance(model["vocab"], list):
        return "Unigram"
    return "BPE" if "merges" in model else "WordPiece"


def word_pieces(settings: Settings) -> dict[str, int]:
    if settings.serialized:
        return dict(settings.serialized["model"]["vocab"])
    return {
        line.rstrip(): index for index, line in enumerate(_lines(settings.folder / "vocab.txt"))
    }


def byte_pairs(settings: Settings) -> tuple[dict[str, int], list[list[str]]]:
    if settings.serialized:
        vocabulary, merges = (settings.serialized["model"][key] for key in ("vocab", "merges"))
    else:
        vocabulary = vocab_json(settings.folder)
        lines = _lines(settings.folder / "merges.txt")
        merges = [line.removesuffix("\r") for line in lines if not line.startswith("#version")]
    return vocabulary, [merge.split(" ") if isinstance(merge, str) else merge for merge in merges]


def sentencepiece_pairs(path: Path) -> tuple[dict[str, int], list[list[str]], list[AddedToken]]:
    """A BPE model's vocabulary, merges and reserved tokens. A merge ranks as its result."""
    pieces = sentencepiece_model(path).pieces
    vocabulary = {piece.piece: index for index, piece in enumerate(pieces)}
    halves = ([text[:at], text[at:]] for text in vocabulary for at in range(1, len(text)))
    merges = [pair for pair in halves if pair[0] in vocabulary and pair[1] in vocabulary]
    reserved = [
        AddedToken(piece.piece, special=piece.type == _CONTROL_PIECE, normalized=False)
        for piece in pieces
        if piece.type in (_CONTROL_PIECE, _USER_PIECE)
    ]
    return vocabulary, merges, reserved


def sentencepiece_model(path: Path) -> Any:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    return ModelProto.FromString(path.read_bytes())


def ranked_merges(model: Any) -> list[list[str]]:
    """As SentencePiece merges: ordinary pieces only, and the one of the highest score first."""
    scores = {piece.piece: piece.score for piece in model.pieces if piece.type == _PLAIN_PIECE}
    ranked = sorted(scores, key=lambda text: -scores[text])
    halves = (sorted([text[:at], text[at:]] for at in range(1, len(text))) for text in ranked)
    return [pair for pairs in halves for pair in pairs if pair[0] in scores and pair[1] in scores]


def user_pieces(model: Any) -> list[str]:
    return [piece.piece for piece in model.pieces if piece.type == _USER_PIECE]


def control_pieces(model: Any) -> list[str]:
    return [piece.piece for piece in model.pieces if piece.type == _CONTROL_PIECE]


def vocab_json(folder: Path) -> dict[str, int]:
    return read_json((folder / "vocab.json").resolve(strict=True))


def sentencepiece_file(settings: Settings) -> Path:
    paths = [settings.folder / name for name in SENTENCEPIECE_FILES]
    return next(filter(Path.is_file, paths), paths[0])


def scored_pieces(settings: Settings) -> ScoredPieces:
    if not settings.serialized:
        return read_sentencepiece(sentencepiece_file(settings))
    normalizer = settings.serialized.get("normalizer") or {}
    steps = normalizer.get("normalizers", [normalizer])
    tables = (step["precompiled_charsmap"] for step in steps if step.get("type") == "Precompiled")
    return ScoredPieces(settings.serialized["model"]["vocab"], next(tables, None))


def _lines(path: Path) -> list[str]:
    # Not `splitlines`: the other line separators of Unicode are tokens.
    return path.read_bytes().decode().removesuffix("\n").split("\n")


def read_sentencepiece(path: Path) -> ScoredPieces:
    model = sentencepiece_model(path)
    return ScoredPieces(
        [(piece.piece, piece.score) for piece in model.pieces],
        base64.b64encode(model.normalizer_spec.precompiled_charsmap).decode() or None,
        tuple(piece.piece for piece in model.pieces if piece.type == _CONTROL_PIECE),
    )
