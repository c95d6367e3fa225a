"""What all of the original's tasks share: its processors, and a look at what its model is fed."""

import inspect
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
import transformers

from zoo.plugin import Item, ZooError
from zoo_importers._transformers.loading import reference_name, running_transformers

Settings = Mapping[str, Any]
Tokens = dict[str, list[int]]

# Logits that are nearer than this share of their size may change places by rounding.
_TIE = 1e-4


class NoAnswer(ZooError):
    """zoo answers this item otherwise on purpose, or rounding decides it."""


class Original:
    """A subclass gives `_answer`, and for text `_inputs`."""

    def __init__(self, model: Any, folder: Path, own_code: bool) -> None:
        self.name = reference_name()
        self.model, self.folder, self._own_code = model, folder, own_code

    def answer(self, item: Item, settings: Settings) -> Any:
        with running_transformers(NoAnswer), torch.inference_mode():
            return self._answer(item, settings)

    def tokens(self, item: Item, settings: Settings) -> Tokens:
        if not item.texts:
            return {}
        if "" in item.texts[1:]:
            raise NoAnswer("its tokenizer keeps an empty second text in a batch, and not alone")
        with running_transformers(NoAnswer), torch.inference_mode():
            inputs = self._inputs(item, settings)
            kept = inputs["attention_mask"][0].bool() if "attention_mask" in inputs else ...
            tokens = {k: inputs[k][0][kept].tolist() for k in self._read() if k in inputs}
            positions = getattr(self.model.config, "max_position_embeddings", None)
        if isinstance(positions, int) and 0 < positions < len(tokens["input_ids"]):
            raise NoAnswer("its tokenizer does not know where the model's positions end")
        return tokens

    @cached_property
    def tokenizer(self) -> Any:
        tokenizer, saved = self.loaded(transformers.AutoTokenizer), self.folder / "tokenizer.json"
        if (forced := getattr(type(tokenizer), "model", None)) and saved.is_file():
            own = json.loads(saved.read_bytes())["model"].get("type")
            if own not in (None, forced.__name__):  # zoo runs such a file as it is.
                raise NoAnswer(f"it reads a {own} vocabulary as one of {forced.__name__}")
        return tokenizer

    def loaded(self, auto_class: Any, **options: Any) -> Any:
        return auto_class.from_pretrained(
            self.folder, local_files_only=True, trust_remote_code=self._own_code, **options
        )

    def pipeline(self, kind: str, **processors: Any) -> Any:
        """The model was loaded without its classes, so that old configs load at all."""
        config = self.model.config
        written = json.loads((self.folder / "config.json").read_bytes())
        if names := written.get("id2label"):
            config.id2label = {int(number): str(name) for number, name in names.items()}
            config.label2id = {name: number for number, name in config.id2label.items()}
        config.problem_type = written.get("problem_type")
        return getattr(transformers, kind)(model=self.model, device="cpu", **processors)

    @contextmanager
    def without_ties(self) -> Iterator[None]:
        """For an answer that is made of the best class at each place."""
        hook = self.model.register_forward_hook(lambda _, __, out: require_clear(out["logits"]))
        with hook:
            yield

    def _read(self) -> tuple[str, ...]:
        """DistilBERT's and DeBERTa's tokenizers give segment ids that the models pass over."""
        takes = "token_type_ids" in inspect.signature(self.model.forward).parameters
        reads = takes and getattr(self.model.config, "type_vocab_size", None) != 0
        return ("input_ids", "token_type_ids") if reads else ("input_ids",)

    def _answer(self, item: Item, settings: Settings) -> Any:
        raise NoAnswer("it has no pipeline for this task")

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        return fed_to(self.model, lambda: self._answer(item, settings))


class _Fed(BaseException):
    """Stops a pipeline before its model runs."""


def fed_to(module: Any, call: Callable[[], object]) -> Mapping[str, Any]:
    def stop(_: Any, positional: tuple[Any, ...], named: dict[str, Any]) -> None:
        raise _Fed(positional[0] if positional else named)

    with module.register_forward_pre_hook(stop, with_kwargs=True):
        try:
            call()
        except _Fed as fed:
            return dict(fed.args[0])
    raise NoAnswer("it does not call its model")


def require_clear(logits: Any) -> None:
    if logits.shape[-1] > 1:
        best, second = logits.topk(2).values.unbind(-1)
        if (best - second < _TIE * best.abs()).any():
            raise NoAnswer("two choices are tied")


def classes(predictions: Any) -> list[dict[str, Any]]:
    return [{"label": each["label"], "score": float(each["score"])} for each in predictions]
