"""A second opinion on a verified import: bare onnxruntime against plain transformers.

It shares no code with zoo, and uses shapes and inputs of its own.
"""

import copy
import inspect
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from transformers import DynamicCache

from .building import load
from .multimodal import recheck_towers
from .results import Recheck, StoredGraph
from .samples import Arrays, Texts, logits_of, tensors
from .subjects import MULTIMODAL_TASKS, PICTURE_TASKS, Subject

_TOLERANCE = 1e-3
_LONGEST = 1024
_UNLIMITED_LENGTH = 300
# Batch, length and padding. The sweep's windows and chunks are 32 long.
_TEXTS = ((1, 1, None), (1, 2, None), (4, 10, "right"), (2, 21, "left"), (1, 64, None))
_LONG_TEXTS = ((2, 45, "right"), (1, 131, None))
# The batch, then the number of new tokens at each step.
_GENERATIONS = ((1, 6, 1, 1), (2, 30, 1, 3, 1), (1, 70, 1))
_PICTURES = ((1, 224, 224), (3, 160, 160), (2, 128, 192), (1, 251, 237))


class _Differs(Exception):
    pass


def recheck(subject: Subject, folder: Path, graph: StoredGraph) -> Recheck:
    if subject.task in MULTIMODAL_TASKS:
        return recheck_towers(load(subject, folder), subject.task, folder, graph)
    check = _Check(load(subject, folder), graph)
    try:
        if subject.task in PICTURE_TASKS:
            check.pictures()
        else:
            check.texts()
            if graph.has_cache:
                check.generations()
    except _Differs as difference:
        return Recheck(check.compared, str(difference))
    return Recheck(check.compared)


class _Check:
    def __init__(self, model: Any, graph: StoredGraph) -> None:
        self.model, self.graph = model, graph
        self.session = onnxruntime.InferenceSession(graph.path, onnxruntime.SessionOptions())
        self.random = np.random.default_rng(2024)
        self.compared = 0

    def pictures(self) -> None:
        for batch, height, width in _PICTURES:
            wanted = {"batch": batch, "height": height, "width": width}
            inputs = {}
            for info in self.session.get_inputs():
                shape = [self._within(dim, wanted.get(dim, 16)) for dim in info.shape]
                inputs[info.name] = (
                    self.random.normal(size=shape).astype(np.float32)
                    if info.type == "tensor(float)"
                    else np.ones(shape, np.int64)
                )
            self._compare(inputs, self._answers(inputs))

    def texts(self) -> None:
        texts = Texts(self.model.config, self.random)
        batch_dim, length_dim = self._shapes()["input_ids"]
        limited = isinstance(length_dim, int) or self.graph.dims.get(length_dim, (1, None))[1]
        longest = self._within(length_dim, _LONGEST if limited else _UNLIMITED_LENGTH)
        wanted = (*_TEXTS, *_LONG_TEXTS, (1, longest * 4 // 5, None), (2, longest, "right"))
        for batch, length, padding in wanted:
            batch, length = self._within(batch_dim, batch), self._within(length_dim, length)
            if self._allows(total_sequence=length):
                inputs = self._taken(texts.draw(batch, length, padding))
                self._compare(inputs, self._answers(inputs))

    def generations(self) -> None:
        texts = Texts(self.model.config, self.random)
        for batch, *steps in _GENERATIONS:
            whole = self._taken(texts.draw(batch, sum(steps), "left"))
            past: Arrays = {}
            ends = [0]
            for step in steps:
                done = ends[-1]
                sizes = {"sequence": step, "past_sequence": done, "total_sequence": done + step}
                if not self._allows(batch=batch, **sizes):
                    break
                seen = {name: value[:, : done + step] for name, value in whole.items()}
                outputs = self._compare(_after(seen, done), self._answers(seen, ends), past)
                past = {
                    name.replace("present", "past_key_values", 1): value
                    for name, value in outputs.items()
                    if name.startswith("present")
                }
                ends.append(done + step)

    def _answers(self, inputs: Arrays, starts: Sequence[int] = (0,)) -> Iterator[Arrays]:
        """The last step's logits, in each way to call transformers. Steps begin at `starts`."""
        calls = [inputs]
        takes_positions = "position_ids" in inspect.signature(self.model.forward).parameters
        if takes_positions and self.model.can_generate() and "attention_mask" in inputs:
            # `generate` counts positions from the first unmasked token, and `forward` from 0.
            positions = np.maximum(inputs["attention_mask"].cumsum(1) - 1, 0)
            calls.append(inputs | {"position_ids": positions})
        for call in calls:
            # A copy, since a call may change the model: BigBird gives up sparse attention for good.
            whole = logits_of(copy.deepcopy(self.model), call)
            yield {name: value[:, starts[-1] :] for name, value in whole.items()}
            if self.graph.has_cache:
                yield {"logits": _stepped(copy.deepcopy(self.model), call, starts)}

    def _compare(
        self, inputs: Arrays, answers: Iterator[Arrays], past: Arrays | None = None
    ) -> Arrays:
        """One of the answers has to match. An input that transformers refuses proves nothing."""
        where = ", ".join(f"{name}{list(value.shape)}" for name, value in inputs.items())
        errors = []
        outputs: Arrays = {}
        for answer in _until_refused(answers):
            outputs = outputs or self._run(inputs, past, where)
            errors.append(max(_error(answer[name], outputs[name], inputs) for name in answer))
            if errors[-1] <= _TOLERANCE:
                self.compared += 1
                return outputs
        if errors:
            raise _Differs(f"off by {min(errors):.2g} of the largest logit at {where}")
        return outputs

    def _run(self, inputs: Arrays, past: Arrays | None, where: str) -> Arrays:
        batch = len(next(iter(inputs.values())))
        empty = {
            name: np.zeros([{"batch": batch, "past_sequence": 0}.get(d, d) for d in shape], "f4")
            for name, shape in self._shapes().items()
            if name.startswith("past_key_values")
        }
        try:
            values = self.session.run(None, inputs | (past or empty))
        except Exception as error:
            raise _Differs(f"onnxruntime fails at {where}: {error}") from error
        return {o.name: value for o, value in zip(self.session.get_outputs(), values, strict=True)}

    def _shapes(self) -> dict[str, list[Any]]:
        return {info.name: info.shape for info in self.session.get_inputs()}

    def _taken(self, inputs: Arrays) -> Arrays:
        return {name: value for name, value in inputs.items() if name in self._shapes()}

    def _within(self, dim: int | str, size: int) -> int:
        low, high = (dim, dim) if isinstance(dim, int) else self.graph.dims.get(dim, (1, None))
        size = max(low, min(size, size if high is None else high))
        return size - (size - low) % self.graph.steps.get(dim, 1)

    def _allows(self, **sizes: int) -> bool:
        return all(self._within(d, n) == n for d, n in sizes.items() if d in self.graph.dims)


def _stepped(model: Any, inputs: Arrays, starts: Sequence[int]) -> Any:
    options = {"past_key_values": DynamicCache(config=model.config), "use_cache": True}
    with torch.no_grad():
        for start, end in pairwise([*starts, None]):
            seen = {name: value[:, :end] for name, value in inputs.items()}
            logits = model(**tensors(_after(seen, start)), **options).logits
    return logits.numpy()


def _after(inputs: Arrays, cached: int) -> Arrays:
    return {n: v if n == "attention_mask" else v[:, cached:] for n, v in inputs.items()}


def _until_refused(answers: Iterator[Arrays]) -> Iterator[Arrays]:
    try:
        yield from answers
    except Exception:
        return


def _error(expected: Any, actual: Any, inputs: Arrays) -> float:
    if expected.shape != actual.shape:
        return np.inf
    ids, mask = inputs.get("input_ids"), inputs.get("attention_mask")
    if ids is not None and mask is not None and expected.shape[:2] == ids.shape:
        kept = mask[:, -ids.shape[1] :] == 1  # What a model computes for padding means nothing.
        expected, actual = expected[kept], actual[kept]
    finite = np.isfinite(expected)
    error = np.abs(actual - expected)[finite].max(initial=0)
    return float(np.nan_to_num(error / np.abs(expected[finite]).max(initial=0.1), nan=np.inf))
