"""Measuring how far the error of one layer moves a graph's outputs, to spare the costliest."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import onnx_ir as ir

from zoo.plugin import kv_cache
from zoo_plugins.passes.precision.editing import Array
from zoo_plugins.passes.precision.stages import Stage, Values, nodes_behind, values_fed
from zoo_plugins.passes.precision.trial import made_up_inputs, sampled

# Each layer takes a run of the whole graph, so that run has to be short.
_ROWS, _TOKENS = 3, 40
T = TypeVar("T")
_AS_DIVERGENCE = 10
"""A squared relative error of 0.01 changes about as many answers as a divergence of 0.1."""


class Probe:
    """One short run of the graph, which can be repeated with an error added to some values.

    Raises `CannotRun`.
    """

    def __init__(
        self,
        model: ir.Model,
        feeds: Sequence[Mapping[str, Any]],
        watched: Iterable[ir.Value],
        disturbed: Iterable[ir.Value],
    ) -> None:
        graph = model.graph
        feed = sampled(graph, feeds, _ROWS, _TOKENS) if feeds else made_up_inputs(graph)
        self._fed = values_fed(graph, feed)
        made = [value for value in dict.fromkeys(graph.outputs) if value.producer()]
        answers = [v for v in made if not kv_cache.is_cache(kv_cache.as_input(str(v.name)))] or made
        wanted = [v for v in dict.fromkeys([*answers, *watched]) if v not in self._fed]
        nodes = nodes_behind(graph, wanted)
        computed = [value for value in wanted if value.producer() in set(nodes)]
        self.seen = self._fed | Stage(model, nodes, computed, self._fed).run(self._fed)
        """What the `watched` values hold, but for constants."""
        self._answers = [v for v in answers if _is_real(self.seen.get(v))]
        nodes = nodes_behind(graph, self._answers)
        self._reached = {value for node in nodes for value in node.outputs}
        self._stage = Stage(model, nodes, self._answers, self._fed, disturbed) if nodes else None
        self._chances = {v: _log_softmax(self.seen[v]) for v in self._answers if self._is_words(v)}

    def harm(self, errors: Values) -> float:
        """In nats a token for a language model, and on a like scale for other graphs."""
        errors = {value: error for value, error in errors.items() if value in self._reached}
        if self._stage is None or not errors:
            return 0.0
        found = self._stage.run(self._fed, errors=errors)
        harm = max(self._distance(value, found[value]) for value in self._answers)
        return harm if np.isfinite(harm) else np.inf

    def _is_words(self, value: ir.Value) -> bool:
        return value.name == "logits" and self.seen[value].ndim == 3

    def _distance(self, value: ir.Value, found: Array) -> float:
        expected = self.seen[value]
        if found.shape != expected.shape:
            return np.inf
        if (ours := self._chances.get(value)) is not None:
            return float((np.exp(ours) * (ours - _log_softmax(found))).sum(axis=-1).mean())
        finite = np.isfinite(expected)
        error, size = (
            np.square(each, dtype=np.float64).sum()
            for each in (found[finite] - expected[finite], expected[finite])
        )
        return _AS_DIVERGENCE * float(error / (size or 1))


def completed(harms: Mapping[T, float], sizes: Mapping[T, int]) -> dict[T, float]:
    """A layer that cannot be measured, as inside a branch, counts as a usual one of its size."""
    usual = float(np.median([harms[layer] / sizes[layer] for layer in harms] or [1.0]))
    return {layer: harms.get(layer, usual * size) for layer, size in sizes.items()}


def _is_real(content: Any) -> bool:
    return isinstance(content, np.ndarray) and content.dtype.kind == "f" and content.size > 0


def _log_softmax(logits: Array) -> Array:
    shifted = np.maximum(logits - logits.max(axis=-1, keepdims=True), -1e4)
    shifted -= np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return np.asarray(shifted)
