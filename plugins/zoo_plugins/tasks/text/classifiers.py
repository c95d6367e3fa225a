"""The tasks that score a whole text or pair: classes, the user's own labels, and relevance."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from zoo.plugin import Item, Model, Samples, TaskContext, UsageError
from zoo_plugins.tasks.distances import best_differs
from zoo_plugins.tasks.labels import distinct_labels, hypothesis
from zoo_plugins.tasks.samples.texts import ODD_TEXTS, PAIRS, SENTENCES
from zoo_plugins.tasks.scores import (
    Best,
    Floats,
    Prediction,
    best_first,
    ranked_texts,
    sigmoid,
    softmax,
)
from zoo_plugins.tasks.stored_model import entailment_class
from zoo_plugins.tasks.text.model import TextModel, text_model
from zoo_plugins.tasks.text.samples import overlong, sentence_samples, text_samples
from zoo_plugins.tasks.text.sentence_modules import LISTING, activation
from zoo_plugins.tasks.text.sentence_settings import unsupported
from zoo_plugins.tasks.tokenization.tokenizer import Row

Groups = Sequence[Sequence[str]] | None

_HYPOTHESIS = "This example is {}."


@dataclass(frozen=True, kw_only=True)
class TextClassification(Best):
    """The model's own classes, or else `labels`, by how strongly the text entails each."""

    labels: str | Sequence[str] | None = None
    multi_label: bool = False
    """Each label is judged by itself, so several may fit."""
    hypothesis_template: str = _HYPOTHESIS

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.labels and (self.multi_label or self.hypothesis_template != _HYPOTHESIS):
            raise UsageError(
                "multi_label and hypothesis_template are about labels, and none is given",
                "name each class in words: `--label sport`",
            )
        if self.labels is not None:
            distinct_labels(self.labels)

    def group(self, model: Model, texts: Sequence[str], pairs: Sequence[str]) -> Groups:
        """Two texts are a pair for a model that judges entailment."""
        if pairs and self.labels:
            raise UsageError(
                "labels are chosen for no pair of texts",
                "leave out `--text-pair`, or in Python `text_pair=`",
            )
        if pairs or self.labels or len(texts) == 1 or entailment_class(model) is None:
            return None
        if len(texts) > 2:
            raise UsageError(
                f"{model.name} judges entailment, so it takes one text or a pair, not {len(texts)}",
                "give each premise as `--text`, and each hypothesis as `--text-pair`",
            )
        return [texts]

    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        model = text_model(context)
        if self.labels:
            return _chosen_labels(model, item.texts[0], distinct_labels(self.labels), self)
        scores = _class_logits(model, model.row(*item.texts))
        problem = model.config.get("problem_type")
        if model.sentence.activation:
            scores = activation(model.sentence.activation, "configuration")(scores)
        elif problem != "regression":
            independent = problem == "multi_label_classification" or len(scores) == 1
            scores = sigmoid(scores) if independent else softmax(scores)
        names, best = model.labels(len(scores)), best_first(scores, self.top_k)
        return [{"label": names[at], "score": float(scores[at])} for at in best]

    def samples(self, context: TaskContext) -> Samples:
        return sentence_samples(text_model(context), [(SENTENCES[4], SENTENCES[1])])

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return best_differs(expected, found)


class ZeroShotClassification(TextClassification):
    def samples(self, context: TaskContext) -> Samples:
        model = text_model(context)
        if entailment_class(model.model) is None:
            return super().samples(context)
        samples = sentence_samples(model)
        return replace(samples, settings={"labels": ["travel", "science", "a complaint"]})


class TextRanking:
    """Passages in the order of their relevance to a query, by a cross-encoder."""

    def group(self, model: Model, texts: Sequence[str], pairs: Sequence[str]) -> Groups:
        return query_with_the_rest(texts, pairs)

    def answer(self, context: TaskContext, item: Item) -> list[Prediction]:
        query, *passages = item.texts
        if not passages:
            raise UsageError(
                "text-ranking takes a query, then the passages to rank",
                '--text "What is the capital of France?" --text "Paris is the capital of France."',
            )
        model = text_model(context)
        logits = np.stack([_class_logits(model, model.row(query, each)) for each in passages])
        if logits.shape[1] > 2:
            raise model.lacks("one score for a pair of texts")
        # Of two classes, the second is "relevant".
        if logits.shape[1] == 2:
            return ranked_texts(passages, softmax(logits)[:, 1])
        scores = activation(ranking_activation(model), "configuration")(logits[:, 0])
        return ranked_texts(passages, scores)

    def samples(self, context: TaskContext) -> Samples:
        model = text_model(context)
        # A lone passage is always the best one, so each gets a rival.
        texts = [(*pair, rival) for (_, rival), pair in pairwise((PAIRS[-1], *PAIRS))]
        return text_samples(
            model,
            texts,
            hard=[texts[0], (*ODD_TEXTS, SENTENCES[5])],
            too_long=[(PAIRS[0][0], text) for text in overlong(model)],
            row=lambda query, passage, _: model.row(query, passage),
        )

    def distance(self, expected: list[Prediction], found: list[Prediction]) -> float:
        return best_differs(expected, found, ("index",))


def query_with_the_rest(texts: Sequence[str], pairs: Sequence[str]) -> Groups:
    """One item, unless several queries each come with their pair."""
    return None if pairs and len(texts) > 1 else [[*texts, *pairs]]


def _chosen_labels(
    model: TextModel, text: str, labels: Sequence[str], task: TextClassification
) -> list[Prediction]:
    if (entailment := entailment_class(model.model)) is None:
        raise UsageError(
            f"{model.model.name} has no class for entailment, so it cannot judge other labels",
            "leave the labels out, or use a model trained on MNLI, such as bart-large-mnli. "
            "If this is one, name its classes in config.json's id2label",
        )
    codec = model.tokenizer.codec
    hypotheses = [codec.encode(hypothesis(task.hypothesis_template, label)) for label in labels]
    premise, room = codec.encode(text), model.room(2)
    if room is not None and (least := room - max(map(len, hypotheses))) < len(premise):
        if least < 1:
            raise UsageError(f"a label is too long for {model.model.name}", "use fewer words")
        model.warn_of_cut(len(premise), least)
    rows = (
        model.tokenizer.join(
            model.tokenizer.cut(premise, room - len(ids)) if room else premise, ids
        )
        for ids in hypotheses
    )
    logits = np.array([_class_logits(model, row) for row in rows])
    if logits.shape[1] <= max(entailment, 1):
        raise model.lacks("a score for entailment and one against it")
    if task.multi_label or len(labels) == 1:
        contradiction = -1 if entailment == 0 else 0
        scores = softmax(logits[:, [contradiction, entailment]])[:, 1]
    else:
        scores = softmax(logits[:, entailment])
    return [{"label": labels[at], "score": float(scores[at])} for at in best_first(scores)]


def _class_logits(model: TextModel, row: Row) -> Floats:
    if model.modules:
        raise unsupported(LISTING, f"the module {model.modules[0].kind} after the classifier")
    outputs = {
        name: np.atleast_1d(value)
        for name, value in model.run(row).items()
        if name not in ("pooler_output", "sentence_embedding")
    }
    return model.output(outputs, ("logits",), 1, "a score for each class")


def ranking_activation(model: TextModel) -> str:
    """sentence-transformers has kept the name of the torch module in three places."""
    section = model.config.get("sentence_transformers")
    return str(
        model.sentence.activation
        or (isinstance(section, dict) and section.get("activation_fn"))
        or model.config.get("sbert_ce_default_activation_function")
        or "torch.nn.Sigmoid"
    )
