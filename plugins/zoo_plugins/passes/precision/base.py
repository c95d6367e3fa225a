"""What the precision passes do before and after their own work."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, ClassVar, TypeVar

import onnx_ir as ir

from zoo.graph import nodes_under, opset_of
from zoo.plugin import UsageError, note, progress
from zoo_plugins.passes.inline_functions import InlineFunctions
from zoo_plugins.passes.opset.model import Opset

T = TypeVar("T")
_SIGNS = 5


class PrecisionPass(ir.passes.InPlacePass):
    """A model with nothing to convert keeps its functions and its opset."""

    needs: ClassVar[str]
    """What it converts. Completes "the graph has no ..."."""
    oldest_opset: ClassVar[int] = 0

    def __init__(self, keep: str = "") -> None:
        super().__init__()
        self._keep = keep

    @abstractmethod
    def convert(self, model: ir.Model, kept: set[ir.Node]) -> bool:
        """Convert all but the `kept` nodes, and say whether there was anything to convert."""

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        prepared = self._prepared(model)
        if not self.convert(prepared, _kept_nodes(prepared, self._keep)):
            note(f"{_in_words(model)} has no {self.needs}")
            return ir.passes.PassResult(model, modified=False)
        model.graph, model.ir_version = prepared.graph, prepared.ir_version
        model.functions.clear()
        return ir.passes.PassResult(model, modified=True)

    def _prepared(self, model: ir.Model) -> ir.Model:
        """The model itself if it is ready, or else a copy that shares its weights."""
        is_old = opset_of(model) < self.oldest_opset
        if not (is_old or model.functions):
            return model
        copy = model.clone()
        # Two calls of one function may need different precisions.
        InlineFunctions()(copy)
        if is_old:
            Opset(version=self.oldest_opset)(copy)
        return copy


def checked_share(name: str, share: float, option: str = "share") -> float:
    if isinstance(share, bool) or not isinstance(share, int | float) or not 0 <= share <= 1:
        raise UsageError(f"{name} cannot take {option}={share}", "give a number from 0 to 1")
    return share


@dataclass(frozen=True)
class Limits:
    """How to part a graph's weights. Layers are whole, so each limit errs to its own side."""

    share: float
    """The most to round."""
    spare: float
    """The most to leave as they are, unless `share` asks for more."""

    @property
    def rounded(self) -> float:
        return min(self.share, 1 - self.spare)


def in_steps(layers: Collection[T], doing: str) -> Iterator[T]:
    """With a few signs of progress."""
    for done, layer in enumerate(layers):
        if not done % max(len(layers) // _SIGNS + 1, 10):
            progress(f"{doing}, {done + 1} of {len(layers)}")
        yield layer


def quietest(
    model: ir.Model,
    sizes: Mapping[T, int],
    limits: Limits,
    measure: Callable[[], Mapping[T, float]],
) -> list[T]:
    """The layers to round, which are measured only if some have to stay in float32."""
    if limits.rounded == 1:
        return list(sizes)
    harms = measure() if limits.rounded and sizes else dict.fromkeys(sizes, 0.0)
    spared = _most_harmful(sizes, limits.spare, harms)
    rest = {layer: size for layer, size in sizes.items() if layer not in spared}
    chosen = _filled(_by_harm(rest, harms), sizes, limits.share)
    tell_of_spared(model, sizes, sizes.keys() - chosen, "float32")
    return [layer for layer in sizes if layer in chosen]


def least_harmful(sizes: Mapping[T, int], share: float, harms: Mapping[T, float]) -> set[T]:
    """The layers that do the least harm for their size, with at most this share of the weights."""
    return _filled(_by_harm(sizes, harms), sizes, share)


def _most_harmful(sizes: Mapping[T, int], share: float, harms: Mapping[T, float]) -> set[T]:
    return _filled(_by_harm(sizes, harms)[::-1], sizes, share)


def _by_harm(sizes: Mapping[T, int], harms: Mapping[T, float]) -> list[T]:
    return sorted(sizes, key=lambda layer: harms[layer] / sizes[layer])


def _filled(order: list[T], sizes: Mapping[T, int], share: float) -> set[T]:
    """A layer that is too large for what is left of the share is passed over."""
    left, chosen = share * sum(sizes.values()), set()
    for layer in order:
        if sizes[layer] <= left:
            left -= sizes[layer]
            chosen.add(layer)
    return chosen


def tell_of_spared(
    model: ir.Model, sizes: Mapping[Any, int], spared: Collection[Any], precision: str
) -> None:
    """`sizes` has the number of weights in each layer."""
    if spared:
        share = sum(sizes[layer] for layer in spared) / sum(sizes.values())
        note(
            f"{_in_words(model)} keeps {precision} in {len(spared)} of {len(sizes)} layers, "
            f"with {share:.0%} of their weights"
        )


def _kept_nodes(model: ir.Model, keep: object) -> set[ir.Node]:
    """The nodes that the option names: operator types or patterns of names, joined by `+`."""
    nodes = nodes_under(model.graph)
    kept = set()
    for pattern in filter(None, str(keep).split("+")):
        found = {
            node
            for node in nodes
            if pattern in (node.op_type, node.name) or fnmatchcase(node.name or "", pattern)
        }
        if not found:
            # No error, since it may name a node in another graph of the model.
            note(f"keep={pattern} matches no operator type or node name in {_in_words(model)}")
        kept |= found
    return kept


def _in_words(model: ir.Model) -> str:
    """A model may have several graphs, and the names that exporters give them are often hashes."""
    outputs = model.graph.outputs
    return f"the graph that gives {outputs[0].name}" if outputs else "the graph"
