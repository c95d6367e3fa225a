"""The files beside a model that say how text becomes its inputs."""

from collections.abc import Callable

SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "spiece.model", "spm.model")

_MODEL_SETTINGS = ("config.json", "sentence_bert_config.json", "config_sentence_transformers.json")
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json")
_VOCABULARIES = ("vocab.txt", "vocab.json", *SENTENCEPIECE_FILES, "tokenizer.model")
_MERGES = ("merges.txt", "bpe.codes")

TOKENIZER_FILES = frozenset({"tokenizer.json", *_TOKENIZER_SETTINGS, *_VOCABULARIES, *_MERGES})
"""Every name that belongs to a tokenizer, and so goes when another tokenizer replaces it."""


def has_tokenizer(exists: Callable[[str], bool]) -> bool:
    """Whether a folder holds a vocabulary. Settings alone make no tokenizer."""
    return any(exists(name) for name in ("tokenizer.json", *_VOCABULARIES))


def preprocessing_files(exists: Callable[[str], bool]) -> list[str]:
    """The files of a folder to store with its model."""
    vocabulary = ("tokenizer.json",) if exists("tokenizer.json") else (*_VOCABULARIES, *_MERGES)
    return [name for name in (*_MODEL_SETTINGS, *_TOKENIZER_SETTINGS, *vocabulary) if exists(name)]
