"""A text as a vector, or as one vector for each token."""

from collections.abc import Sequence
from typing import Any

from zoo._tasks.scores import Floats
from zoo._tasks.sentence_modules import LISTING, excludes_prompt
from zoo._tasks.sentence_settings import Role, unsupported
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

SAMPLE = ("The cat sat on a mat.",)

_SENTENCE = "sentence_embedding"


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> Any:
    return features(model, texts[0]).tolist()


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return model.row(texts[0])


def features(model: TextModel, text: str, role: Role | None = None) -> Floats:
    """The vector of the whole text where the model or its task has one, or else the tokens'."""
    row, skipped = model.row(text, role=role), _unpooled_tokens(model, role)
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


def _unpooled_tokens(model: TextModel, role: Role | None) -> int:
    """The prompt's tokens, and any special ones before it, where the pooling leaves them out."""
    prompt, tokenizer = model.sentence.prompts.get(role), model.tokenizer
    if not prompt or not excludes_prompt(model.modules):
        return 0
    if model.sentence.text.always_pads:
        raise unsupported(LISTING, "a pooling without the prompt, for text of a fixed length")
    ids = tokenizer.join(tokenizer.codec.encode(prompt)).ids
    special = {*map(tokenizer.special_id, tokenizer.special), *tokenizer.join([]).ids}
    return len(ids) - (bool(ids) and ids[-1] in special)
