"""What config.json says of the class that a checkpoint was saved from."""

from collections.abc import Mapping
from typing import Any

_CROSS_ENCODER_KEYS = ("sentence_transformers", "sbert_ce_default_activation_function")


def saved_class(document: Mapping[str, Any]) -> str | None:
    """The class that transformers saved the checkpoint from."""
    classes = document.get("architectures")
    return str(classes[0]) if isinstance(classes, list) and classes else None


def is_cross_encoder(document: Mapping[str, Any]) -> bool:
    return any(key in document for key in _CROSS_ENCODER_KEYS)
