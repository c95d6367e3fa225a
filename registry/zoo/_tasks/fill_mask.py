"""The likeliest words for each blank in a text."""

from collections.abc import Sequence

from zoo._base.errors import UsageError, ZooError
from zoo._tasks.scores import Prediction, best_first, softmax
from zoo._tasks.text_model import TextModel
from zoo._tasks.tokenizing.tokenizer import Row

SAMPLE = ("Paris is the [MASK] of France.",)

_ANY_MASK = "[MASK]"

Answer = list[Prediction] | list[list[Prediction]]


def encode(model: TextModel, texts: Sequence[str]) -> Row:
    return _rows(model, texts[0])[0][0]


def predict(model: TextModel, texts: Sequence[str], top_k: int) -> Answer:
    """Predictions for one mask, and a list of those for several."""
    text, mask = texts[0], _mask(model)
    between = text.replace(mask, _ANY_MASK).split(_ANY_MASK)
    answers: list[list[Prediction]] = []
    for row, places in _rows(model, text):
        what = "a score for every word at every token"
        logits = model.output(model.run(row), ("logits", "prediction_logits"), 2, what)
        words = model.vocabulary_size() or max(row.ids) + 1
        if logits.shape[1] < words or len(logits) < len(row.ids):
            raise model.lacks(what)
        for scores in softmax(logits[places]):
            blank = len(answers) + 1
            before, after = _ANY_MASK.join(between[:blank]), _ANY_MASK.join(between[blank:])
            answers.append(
                [
                    _prediction(model, token, float(scores[token]), before, after)
                    for token in best_first(scores, top_k)
                ]
            )
    return answers[0] if len(answers) == 1 else answers


def _prediction(model: TextModel, token: int, score: float, before: str, after: str) -> Prediction:
    word = model.tokenizer.codec.word(token)
    is_ending = word.startswith("##") and word.strip("#")
    filled = before.rstrip() + word[2:] if is_ending else before + word
    return {"label": word, "score": score, "token": token, "text": filled + after}


def _mask(model: TextModel) -> str:
    if "mask_token" not in model.tokenizer.special:
        raise ZooError(
            f"the tokenizer of {model.model.name} has no mask token",
            "set mask_token in its tokenizer_config.json, or import it with `--tokenizer SOURCE`",
        )
    return model.tokenizer.special["mask_token"]


def _rows(model: TextModel, text: str) -> list[tuple[Row, list[int]]]:
    """Rows that between them hold every mask, each with the places to read in it."""
    ids = model.tokenizer.codec.encode(text.replace(_ANY_MASK, _mask(model)))
    mask_id = model.tokenizer.special_id("mask_token")
    masks = [at for at, token in enumerate(ids) if token == mask_id]
    if not masks:
        raise UsageError(
            f"the text has no {_ANY_MASK} to fill", f'mark the blank: --text "{SAMPLE[0]}"'
        )
    room = min(model.room() or len(ids), len(ids))
    if room < len(ids):
        model.warn_of_cut(len(ids), room, " around each mask")
    rows = []
    while masks:
        start = max(min(masks[0] - room // 2, len(ids) - room), 0)
        row = model.tokenizer.join(ids[start : start + room])
        inside = [at for at in masks if at < start + room]
        rows.append((row, [at - start + row.texts[0].start for at in inside]))
        masks = masks[len(inside) :]
    return rows
