"""The tasks that make vectors of text, and that compare texts by them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from zoo.plugin import Item, Model, Samples, TaskContext
from zoo_plugins.tasks.distances import best_differs, cosine_distance
from zoo_plugins.tasks.multimodal.matching import text_vector
from zoo_plugins.tasks.samples.texts import PAIRS, SENTENCES
from zoo_plugins.tasks.scores import Floats, ranked_texts
from zoo_plugins.tasks.text.classifiers import Groups, query_with_the_rest
from zoo_plugins.tasks.text.model import TextModel, text_model
from zoo_plugins.tasks.text.samples import sentence_samples
from zoo_plugins.tasks.text.sentence_modules import LISTING, excludes_prompt
from zoo_plugins.tasks.text.sentence_settings import Role, unsupported

_SENTENCE = "sentence_embedding"


class FeatureExtraction:
    """A text as a vector, or as one vector for each token."""

    def answer(self, context: TaskContext, item: Item) -> Any:
        if context.model.graphs[0].name == "text_model":
            return text_vector(context, item.texts[0]).tolist()
        return _features(text_model(context), item.texts[0]).tolist()

    def samples(self, context: TaskContext) -> Samples:
        return sentence_samples(text_model(context))

    def distance(self, expected: Any, found: Any) -> float:
        return cosine_distance(expected, found)


class SentenceSimilarity(FeatureExtraction):
    """How close further texts are in meaning to the first, or one text's vector."""

    def group(self, model: Model, texts: Sequence[str], pairs: Sequence[str]) -> Groups:
        return query_with_the_rest(texts, pairs)

    def answer(self, context: TaskContext, item: Item) -> Any:
        first, *others = item.texts
        if not others:
            return super().answer(context, item)
        model = text_model(context)
        query = _features(model, first, "query")
        documents = np.stack([_features(model, text, "document") for text in others])
        return ranked_texts(others, _similarities(model.sentence.similarity, query, documents))

    def samples(self, context: TaskContext) -> Samples:
        # A query and its documents have prompts of their own.
        return sentence_samples(text_model(context), [(*PAIRS[0], SENTENCES[1])])

    def distance(self, expected: Any, found: Any) -> float:
        if isinstance(expected[0], dict):
            return best_differs(expected, found, ("index",))
        return super().distance(expected, found)


def _features(model: TextModel, text: str, role: Role | None = None) -> Floats:
    """The vector of the whole text where the model or its task has one, or else the tokens'."""
    row, skipped = model.row(text, role=role), unpooled_tokens(model, role)
    outputs = model.run(row)
    has_tokens = any(value.ndim == 2 for value in outputs.values())
    if not skipped and (_SENTENCE in outputs or not has_tokens):
        vector = model.output(outputs, (_SENTENCE,), 1, "a vector")
    else:
        names = ("last_hidden_state", "token_embeddings")
        tokens = model.output(outputs, names, 2, "a vector for each token")[: len(row.ids)]
        if not model.modules and model.model.task != "sentence-similarity":
            return tokens
        vector = model.finite(model.embed(tokens, skipped))
    return vector[: model.sentence.truncate_dim]


def unpooled_tokens(model: TextModel, role: Role | None) -> int:
    """The prompt's tokens, and any special ones before it, where the pooling leaves them out."""
    prompt, tokenizer = model.sentence.prompts.get(role), model.tokenizer
    if not prompt or not excludes_prompt(model.modules):
        return 0
    if model.sentence.text.always_pads:
        raise unsupported(LISTING, "a pooling without the prompt, for text of a fixed length")
    ids = tokenizer.join(tokenizer.codec.encode(prompt)).ids
    special = {*map(tokenizer.special_id, tokenizer.special), *tokenizer.join([]).ids}
    return len(ids) - (bool(ids) and ids[-1] in special)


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
