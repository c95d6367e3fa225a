"""The config.json that transformers leaves near an exported graph."""

from pathlib import PurePosixPath
from typing import Any

import msgspec

from zoo.plugin import Snapshot, note

_LARGEST = 2**26
# These number their positions from one past the padding id.
_OFFSET_POSITIONS = frozenset(
    {
        "camembert",
        "data2vec-text",
        "ibert",
        "longformer",
        "luke",
        "mpnet",
        "roberta",
        "roberta-prelayernorm",
        "xlm-roberta",
        "xlm-roberta-xl",
        "xmod",
    }
)


class Config(msgspec.Struct, frozen=True):
    """The keys that say how to use a graph. None of them changes what it computes."""

    model_type: str | None = None
    architectures: tuple[str, ...] | None = None
    id2label: dict[int, str | int] | None = None
    vocab_size: int | None = None
    pad_token_id: int | None = None
    max_position_embeddings: int | None = None
    n_positions: int | None = None
    sentence_transformers: Any = None
    sbert_ce_default_activation_function: Any = None


def find_config(snapshot: Snapshot, file: str) -> str | None:
    """The nearest config.json beside or above `file`."""
    names = (str(folder / "config.json") for folder in PurePosixPath(file).parents)
    return next((name for name in names if name in snapshot.files), None)


def read_config(snapshot: Snapshot, name: str | None) -> Config:
    """The name is common, so a file that is not transformers' is passed over."""
    if name is None or snapshot.files[name].size > _LARGEST:
        return Config()
    try:
        return msgspec.json.decode(snapshot.fetch(name).read_bytes(), type=Config)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        note(f"{name} gives no task, labels or length limit, since it cannot be read: {error}")
        return Config()


def longest_sequence(config: Config) -> int | None:
    limit = config.max_position_embeddings or config.n_positions or 0
    if config.model_type in _OFFSET_POSITIONS:
        limit -= (1 if config.pad_token_id is None else config.pad_token_id) + 1
    return limit if limit > 0 else None
