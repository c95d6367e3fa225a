"""How close further texts are in meaning to the first, or one text's vector."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo._tasks.feature_extraction import SAMPLE, encode, features
from zoo._tasks.scores import Floats, ranked_texts
from zoo._tasks.text_model import TextModel

__all__ = ["SAMPLE", "encode", "predict"]


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> Any:
    first, *others = texts
    if not others:
        return features(model, first).tolist()
    query = features(model, first, "query")
    documents = np.stack([features(model, text, "document") for text in others])
    return ranked_texts(others, _similarities(model.sentence.similarity, query, documents))


def _similarities(name: str | None, query: Floats, documents: Floats) -> Floats:
    """sentence-transformers takes the cosine for any name that it does not know."""
    scores: Floats
    if name in ("euclidean", "manhattan"):
        scores = -np.linalg.norm(documents - query, 2 if name == "euclidean" else 1, axis=1)
    elif name == "dot":
        scores = documents @ query
    else:
        lengths = np.linalg.norm(documents, axis=1) * np.linalg.norm(query)
        scores = (documents @ query / lengths.clip(min=1e-24)).clip(-1, 1)
    return scores
