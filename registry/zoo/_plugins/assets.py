"""The files beside a model that say how text, pictures and sound become its inputs."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from zoo._base.errors import ZooError

_SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "spiece.model", "spm.model")
_SENTENCE_ENCODER_FILES = tuple(
    f"sentence_{name}_config.json"
    for name in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
)

EXPORTED_ANSWERS = "zoo.answers.json"

_MODEL_SETTINGS = (
    "config.json",
    *_SENTENCE_ENCODER_FILES,
    "config_sentence_transformers.json",
    "generation_config.json",
    "preprocessor_config.json",
    "processor_config.json",
    EXPORTED_ANSWERS,
)
_TOKENIZER_SETTINGS = (
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
)
_VOCABULARIES = ("vocab.txt", "vocab.json", *_SENTENCEPIECE_FILES, "tokenizer.model")
_MERGES = ("merges.txt", "bpe.codes", "source.spm", "target.spm")
_RUN_ON_SENTENCEPIECE = (
    ("source.spm",),
    ("vocab.json", "sentencepiece.bpe.model"),
    ("spiece.model", "preprocessor_config.json"),
    ("spiece.model", "processor_config.json"),
)
"""What tells Marian, M2M100 and SigLIP, whose tokenizers pass over a tokenizer.json."""

TOKENIZER_FILES = frozenset({"tokenizer.json", *_TOKENIZER_SETTINGS, *_VOCABULARIES, *_MERGES})
"""Every name that belongs to a tokenizer, and so goes when another tokenizer replaces it."""


def has_tokenizer(exists: Callable[[str], bool]) -> bool:
    """Whether a folder holds a vocabulary. Settings alone make no tokenizer."""
    return any(exists(name) for name in ("tokenizer.json", *_VOCABULARIES))


def preprocessing_files(exists: Callable[[str], bool], further: Sequence[str] = ()) -> list[str]:
    """The files of a folder to store with its model: the usual ones, and its task's `further`."""
    needs_older = not exists("tokenizer.json") or any(
        all(map(exists, signs)) for signs in _RUN_ON_SENTENCEPIECE
    )
    vocabulary = ("tokenizer.json", *((*_VOCABULARIES, *_MERGES) if needs_older else ()))
    names = dict.fromkeys((*_MODEL_SETTINGS, *_TOKENIZER_SETTINGS, *vocabulary, *further))
    return [name for name in names if exists(name)]


def asset_path(folder: Path, name: str) -> Path:
    """An asset keeps its subfolder, unless that would lead out of the model's."""
    path = Path(name)
    return folder / (path.name if path.anchor or ".." in path.parts else path)


def check_tokenizer_files(folder: Path) -> None:
    """Refuse a truncated file at the import, not at the first run."""
    for path in sorted(folder.glob("*.json")):
        try:
            if path.name in TOKENIZER_FILES:
                json.loads(path.read_bytes())
        except (ValueError, RecursionError) as error:
            raise ZooError(
                f"{path.name} is cut short or damaged: {error}",
                "copy it again, or take the tokenizer from elsewhere with --tokenizer",
            ) from error
