"""transformers' pipelines that score text."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from zoo.plugin import Item
from zoo_importers._transformers.answers.original import (
    NoAnswer,
    Original,
    Settings,
    classes,
    fed_to,
)

_BEST = 5


class _Text(Original):
    kind: str

    @cached_property
    def pipe(self) -> Any:
        return self.pipeline(self.kind, tokenizer=self.tokenizer)


class FillMask(_Text):
    kind = "FillMaskPipeline"

    def _answer(self, item: Item, settings: Settings) -> Any:
        mask, longest = self.tokenizer.mask_token, self.tokenizer.model_max_length
        text = item.texts[0].replace("[MASK]", mask)
        ids = self.tokenizer(text)["input_ids"]
        if len(ids) > longest and self.tokenizer.mask_token_id in ids[longest // 2 - 1 :]:
            raise NoAnswer("zoo cuts a long text around its mask")
        return _words(self.pipe(text, tokenizer_kwargs={"truncation": True}))


def _words(found: list[Any]) -> list[Any]:
    if isinstance(found[0], list):
        return [_words(blank) for blank in found]
    return [{"token": each["token"], "score": each["score"]} for each in found]


class Classification(_Text):
    kind = "TextClassificationPipeline"

    def _answer(self, item: Item, settings: Settings) -> Any:
        if labels := settings.get("labels"):
            choose = self.pipeline("ZeroShotClassificationPipeline", tokenizer=self.tokenizer)
            chosen = choose(item.texts[0], candidate_labels=labels)
            pairs = zip(chosen["labels"], chosen["scores"], strict=True)
            return [{"label": label, "score": score} for label, score in pairs]
        texts = dict(zip(("text", "text_pair"), item.texts, strict=False))
        return classes(self.pipe(texts, top_k=_BEST, truncation=True))


class Entities(_Text):
    kind = "TokenClassificationPipeline"

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        return fed_to(self.model, lambda: self.pipe(item.texts[0]))

    def _answer(self, item: Item, settings: Settings) -> Any:
        """The pipeline finds whole words only among WordPieces that are spelt as the text is."""
        text, tokenizer, labels = item.texts[0], self.tokenizer, self.pipe.model.config.id2label
        ids = tokenizer(text)["input_ids"]
        prefix = getattr(tokenizer.backend_tokenizer.model, "continuing_subword_prefix", None)
        if not prefix or not text.isascii() or tokenizer.unk_token_id in ids:
            raise NoAnswer("its pipeline guesses where words end")
        if len(ids) > tokenizer.model_max_length:
            raise NoAnswer("zoo reads all of a long text")
        if any(label[1:2] == "-" and label[0] not in "BI" for label in labels.values()):
            raise NoAnswer("its pipeline groups only BIO tags")
        with self.without_ties():
            found = self.pipe(text, aggregation_strategy="first")
        return [
            {"label": each["entity_group"], "score": float(each["score"])}
            | {"start": each["start"], "end": each["end"]}
            for each in found
        ]


class Features(_Text):
    kind = "FeatureExtractionPipeline"

    def _answer(self, item: Item, settings: Settings) -> Any:
        return self.pipe(item.texts[0], truncation=True)[0]


class Questions(Original):
    """transformers 5 has dropped this pipeline."""

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        return dict(self.tokenizer(*item.texts, truncation="only_second", return_tensors="pt"))


TASKS: dict[str, type[Original]] = {
    "fill-mask": FillMask,
    "text-classification": Classification,
    "zero-shot-classification": Classification,
    "token-classification": Entities,
    "feature-extraction": Features,
    "question-answering": Questions,
}
