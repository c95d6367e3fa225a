"""What sentence-transformers answers. It loads the whole folder by itself."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import sentence_transformers
import torch

from zoo.plugin import Item
from zoo_importers._transformers.answers.original import NoAnswer, Original, Settings, fed_to


class _Sentences(Original):
    kind: str

    def __init__(self, folder: Path, task: str | None, own_code: bool) -> None:
        self.whole = getattr(sentence_transformers, self.kind)(
            str(folder),
            device="cpu",
            local_files_only=True,
            trust_remote_code=own_code,
            model_kwargs={"dtype": torch.float32},
        )
        super().__init__(self.whole.transformers_model, folder, own_code)
        self.name, self.task = f"sentence-transformers {sentence_transformers.__version__}", task


class Embedding(_Sentences):
    kind = "SentenceTransformer"

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        return fed_to(self.whole[0], lambda: self._answer(item, settings))

    def _answer(self, item: Item, settings: Settings) -> Any:
        first, *others = item.texts
        if not others:
            return self.whole.encode(first).tolist()
        query, documents = self.whole.encode_query([first]), self.whole.encode_document(others)
        return _ranked(self.whole.similarity(query, documents)[0].tolist())


class Ranking(_Sentences):
    kind = "CrossEncoder"

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        if len(item.texts) < 2 or settings.get("labels"):
            raise NoAnswer("a cross-encoder takes pairs")
        return fed_to(self.whole[0], lambda: self.whole.predict([item.texts[:2]]))

    def _answer(self, item: Item, settings: Settings) -> Any:
        if self.task != "text-ranking" or self.whole.num_labels != 1:
            raise NoAnswer("it ranks by one score only")
        query, *passages = item.texts
        return _ranked(self.whole.predict([(query, each) for each in passages]).tolist())


def _ranked(scores: Sequence[float]) -> list[dict[str, Any]]:
    order = sorted(range(len(scores)), key=lambda index: -scores[index])
    return [{"index": index, "score": scores[index]} for index in order]
