"""Passages in the order of their relevance to a query, by a cross-encoder."""

from collections.abc import Callable, Sequence

import numpy as np

from zoo._base.errors import UsageError
from zoo._tasks.scores import Floats, Prediction, ranked_texts, softmax
from zoo._tasks.sentence_modules import activation
from zoo._tasks.text_classification import class_logits
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

SAMPLE = ("What is the capital of France?", "Paris is the capital of France.")


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> list[Prediction]:
    query, *passages = texts
    if not passages:
        raise UsageError(
            "text-ranking takes a query, then the passages to rank",
            f'--text "{SAMPLE[0]}" --text "{SAMPLE[1]}"',
        )
    logits = np.stack([class_logits(model, model.row(query, passage)) for passage in passages])
    if logits.shape[1] > 2:
        raise model.lacks("one score for a pair of texts")
    # Of two classes, the second is "relevant".
    scores = softmax(logits)[:, 1] if logits.shape[1] == 2 else _activation(model)(logits[:, 0])
    return ranked_texts(passages, scores)


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return model.row(*texts[:2])


def _activation(model: TextModel) -> Callable[[Floats], Floats]:
    """sentence-transformers has kept the name of the torch module in three places."""
    section = model.config.get("sentence_transformers")
    name = (
        model.sentence.activation
        or (isinstance(section, dict) and section.get("activation_fn"))
        or model.config.get("sbert_ce_default_activation_function")
        or "torch.nn.Sigmoid"
    )
    return activation(str(name), "configuration")
