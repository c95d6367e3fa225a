"""Text from text: a decoder carries a prompt on, and an encoder-decoder answers it."""

from collections.abc import Sequence

from zoo._base.errors import UsageError
from zoo._tasks.generating.chat import chat_prompt
from zoo._tasks.generating.writer import Writer, has_encoder
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

SAMPLE = ("The capital of France is",)


def generate(writer: Writer, texts: Sequence[str]) -> str:
    model = writer.model
    row = encode(model, texts)
    if has_encoder(model.model):
        return writer.answer(model.arrays(row), source=row.ids)
    model.check(row)
    return writer.carry_on(row.ids)


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    if not texts[0]:
        raise UsageError("the text is empty", "give some words with `--text`")
    if has_encoder(model.model):
        return model.row(texts[0])
    tokenizer = model.tokenizer
    prompt = chat_prompt(model.model.assets, tokenizer.special, texts[0])
    if prompt is None:
        return tokenizer.join(tokenizer.codec.encode(texts[0]))
    ids = tokenizer.codec.encode(prompt)  # A template writes the special tokens itself.
    return Row(ids, [0] * len(ids), [slice(0, len(ids))])
