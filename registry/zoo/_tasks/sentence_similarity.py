"""How close further texts are in meaning to the first, or one text's vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo._events import note
from zoo._tasks.feature_extraction import SAMPLE, encode, features
from zoo._tasks.scores import ranked_texts
from zoo._tasks.text_model import TextModel

__all__ = ["SAMPLE", "encode", "predict"]


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> Any:
    found = [features(model, text) for text in texts]
    if found[0].ndim == 2:
        note("the graph gives no sentence_embedding, so the mean of its token vectors stands in")
        found = [tokens.mean(axis=0) for tokens in found]
    if len(texts) == 1:
        return found[0].tolist()
    vectors = np.stack(found)
    units = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    return ranked_texts(texts[1:], (units[1:] @ units[0]).clip(-1, 1))
