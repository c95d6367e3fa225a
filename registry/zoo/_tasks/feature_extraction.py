"""A text as a vector, or as one vector for each token."""

from collections.abc import Sequence
from typing import Any

from zoo._tasks.scores import Floats
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

SAMPLE = ("The cat sat on a mat.",)

_SENTENCE = "sentence_embedding"


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> Any:
    return features(model, texts[0]).tolist()


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    """Prepares the text as sentence-transformers does, for a model that comes from there."""
    settings, text = model.sentence_config, texts[0]
    if not settings:
        return model.row(text)
    prompts, default = settings.get("prompts"), settings.get("default_prompt_name")
    if isinstance(prompts, dict) and isinstance(default, str):
        text = f"{prompts.get(default) or ''}{text}"
    text = text.strip().lower() if settings.get("do_lower_case") else text.strip()
    limit = settings.get("max_seq_length")
    return model.row(text, limit=limit if isinstance(limit, int) else None)


def features(model: TextModel, text: str) -> Floats:
    """The graph's vector for the whole text if it has one, or else those of the tokens."""
    row = encode(model, [text])
    outputs = model.run(row)
    if _SENTENCE in outputs or not any(value.ndim == 2 for value in outputs.values()):
        return model.output(outputs, (_SENTENCE,), 1, "a vector")
    tokens = model.output(outputs, ("last_hidden_state", "token_embeddings"), 2, "vectors")
    return tokens[: len(row.ids)]
