"""The classes of a text, or of a pair of texts."""

from collections.abc import Sequence

import numpy as np

from zoo._tasks.scores import Floats, Prediction, best_first, sigmoid, softmax
from zoo._tasks.sentence_modules import LISTING, activation
from zoo._tasks.sentence_settings import unsupported
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

SAMPLE = ("I love this movie.",)


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> list[Prediction]:
    scores = class_logits(model, encode(model, texts))
    problem = model.config.get("problem_type")
    if model.sentence.activation:
        scores = activation(model.sentence.activation, "configuration")(scores)
    elif problem != "regression":
        independent = problem == "multi_label_classification" or len(scores) == 1
        scores = sigmoid(scores) if independent else softmax(scores)
    labels = model.labels(len(scores))
    return [{"label": labels[at], "score": float(scores[at])} for at in best_first(scores, top_k)]


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return model.row(*texts)


def class_logits(model: TextModel, row: Row) -> Floats:
    if model.modules:
        raise unsupported(LISTING, f"the module {model.modules[0].kind} after the classifier")
    outputs = {
        name: np.atleast_1d(value)
        for name, value in model.run(row).items()
        if name not in ("pooler_output", "sentence_embedding")
    }
    return model.output(outputs, ("logits",), 1, "a score for each class")
