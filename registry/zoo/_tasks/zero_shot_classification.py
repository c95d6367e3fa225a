"""Chooses among the user's own labels, by how strongly the text entails each."""

from collections.abc import Sequence

import numpy as np

from zoo._base.errors import UsageError
from zoo._tasks.scores import Prediction, best_first, softmax
from zoo._tasks.stored_model import entailment_class
from zoo._tasks.text_classification import SAMPLE, class_logits, encode, predict
from zoo._tasks.text_model import TextModel

__all__ = ["SAMPLE", "choose", "encode", "predict"]  # Without labels it is a plain classifier.

_HYPOTHESIS = "This example is {}."


def choose(model: TextModel, text: str, labels: Sequence[str]) -> list[Prediction]:
    if (entailment := entailment_class(model.model)) is None:
        raise UsageError(
            f"{model.model.name} has no class for entailment, so it cannot judge other labels",
            "leave the labels out, or use a model trained on MNLI, such as bart-large-mnli. "
            "If this is one, name its classes in config.json's id2label",
        )
    codec = model.tokenizer.codec
    hypotheses = [codec.encode(_HYPOTHESIS.format(label)) for label in labels]
    premise, room = codec.encode(text), model.room(2)
    if room is not None and (least := room - max(map(len, hypotheses))) < len(premise):
        if least < 1:
            raise UsageError(f"a label is too long for {model.model.name}", "use fewer words")
        model.warn_of_cut(len(premise), least)
    rows = (
        model.tokenizer.join(
            model.tokenizer.cut(premise, room - len(hypothesis)) if room else premise, hypothesis
        )
        for hypothesis in hypotheses
    )
    logits = np.array([class_logits(model, row) for row in rows])
    if logits.shape[1] <= max(entailment, 1):
        raise model.lacks("a score for entailment and one against it")
    if len(labels) == 1:
        contradiction = -1 if entailment == 0 else 0
        scores = softmax(logits[:, [contradiction, entailment]])[:, 1]
    else:
        scores = softmax(logits[:, entailment])
    return [{"label": labels[at], "score": float(scores[at])} for at in best_first(scores)]
