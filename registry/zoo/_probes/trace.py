"""The value that each node of a graph really sees on one case. Runs in a worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo._base.scratch import scratch_folder
from zoo._graph.cuts import cut, free_values, supply
from zoo._graph.files import load_graph, save_graph
from zoo._probes.probe import RANDOM
from zoo._probes.sites import Body, Site, survey
from zoo._probes.value_types import name_of_type
from zoo._runtime.backend import Runtime
from zoo._types.model import TensorInfo

# Larger constants are fed as inputs, which saves writing them to disk.
_LARGEST_EMBEDDED = 1024
# A run that fails is halved again and again, which must not cost the whole graph each time.
_MOST_AT_ONCE = 256


@dataclass(frozen=True)
class Traced:
    content: Any
    by: Runtime | None = None
    """What computed it from the node's inputs. None for an input, a weight or a guess."""
    static: bool = False
    """It follows from the weights and the inputs' shapes alone."""
    sized: bool = False
    """It is static, and would change with the inputs' shapes."""
    real: bool = True
    """No guess lies before it, and its branch is the one that the case takes."""


class Trace:
    """Runs many nodes at once. What nothing can run gets a guess, and the trace goes
    on, since a blocker must not hide those behind it."""

    def __init__(self, path: Path, inputs: Mapping[str, Any], runtimes: Sequence[Runtime]) -> None:
        self.model = load_graph(path)
        self.main, self.sites = survey(self.model)
        self.values: dict[ir.Value, Traced] = {}
        self._runtimes = runtimes
        self._entered: set[Site] = set()
        self._dims: dict[str, int] = {}
        for value in self.model.graph.inputs:
            self.values[value] = Traced(content := inputs.get(str(value.name)))
            sizes = zip(value.shape or (), getattr(content, "shape", ()), strict=False)
            self._dims |= {str(dim): size for dim, size in sizes if not isinstance(dim, int)}
        self._run_body(self.main, real=True)

    def inputs_of(self, nodes: Sequence[ir.Node]) -> list[Traced]:
        return [self.value(value) for value in free_values(nodes)]

    def value(self, value: ir.Value) -> Traced:
        if value in self.values:
            return self.values[value]
        if value.const_value is not None:
            return Traced(_array(value.const_value), static=True)
        return self._guess(value, [])

    def symbolic_shape(self, value: ir.Value) -> list[int | str] | None:
        """Its shape, with the name of an input's dimension for each size that follows one."""
        sizes = getattr(self.value(value).content, "shape", None)
        if sizes is None or value.shape is None or len(value.shape) != len(sizes):
            return None
        named = {dim: size for dim, size in self._dims.items() if dim != "None"}
        shape: list[int | str] = list(sizes)
        for axis, (dim, size) in enumerate(zip(value.shape, sizes, strict=True)):
            alike = [name for name in named if named[name] == size]
            if str(dim) in alike:
                shape[axis] = str(dim)
            # Inference lost the name. The size tells it, unless that may be a coincidence.
            elif not isinstance(dim, int) and size > 1 and len(alike) == sizes.count(size) == 1:
                shape[axis] = alike[0]
        return None if shape == list(sizes) else shape

    def info(self, value: ir.Value) -> TensorInfo:
        content = self.value(value).content
        return TensorInfo(str(value.name), name_of_type(value), getattr(content, "shape", None))

    def recompute(self, site: Site, inputs: Mapping[str, Any]) -> dict[str, Any] | None:
        """A node's outputs, with these values in place of the traced ones of the same names."""
        given = [
            Traced(inputs[str(value.name)]) if value.name in inputs else self.value(value)
            for value in free_values([site.node])
        ]
        results = _computed([site], given, self._runtimes[0])
        return None if results is None else {str(v.name): got for v, got in results.items()}

    def _run_body(self, body: Body, real: bool) -> None:
        for start in range(0, len(body.sites), _MOST_AT_ONCE):
            self._run(body.sites[start : start + _MOST_AT_ONCE], real)
        for site in body.sites:
            self._enter(site, real)

    def _run(self, sites: Sequence[Site], real: bool) -> None:
        if not sites or self._evaluate(sites, self._runtimes[0], real):
            return
        if len(sites) > 1:
            self._run(sites[: len(sites) // 2], real)
            self._run(sites[len(sites) // 2 :], real)
        elif not any(self._evaluate(sites, runtime, real) for runtime in self._runtimes[1:]):
            self._make_up(sites[0], real)

    def _evaluate(self, sites: Sequence[Site], runtime: Runtime, real: bool) -> bool:
        nodes = [site.node for site in sites]
        results = _computed(sites, self.inputs_of(nodes), runtime)
        if results is None:
            return False
        for node in nodes:
            read = [self.values.get(v) or Traced(None, static=True) for v in free_values([node])]
            random = node.op_type.startswith(RANDOM)
            static = node.op_type in ("Shape", "Size") or all(traced.static for traced in read)
            sized = node.op_type in ("Shape", "Size") or any(traced.sized for traced in read)
            for value in filter(results.__contains__, node.outputs):
                self.values[value] = Traced(
                    np.asarray(got) if isinstance(got := results[value], np.generic) else got,
                    by=None if random else runtime,
                    static=static and not random,
                    sized=static and sized,
                    real=real and all(traced.real for traced in read),
                )
        return True

    def _make_up(self, site: Site, real: bool) -> None:
        self._enter(site, real)
        outputs = [value for value in site.node.outputs if value.name]
        inner = site.bodies[0].graph.outputs if site.is_call or site.node.op_type == "If" else ()
        for position, value in enumerate(outputs):
            if position < len(inner):
                self.values[value] = Traced(self.value(inner[position]).content, real=False)
            else:
                self.values[value] = self._guess(value, self.inputs_of([site.node]))

    def _enter(self, site: Site, real: bool) -> None:
        """Trace every body once: both branches of an If, and the first turn of a loop."""
        if site in self._entered:
            return
        self._entered.add(site)
        for body in site.bodies:
            for value, traced in zip(body.graph.inputs, self._arguments(site), strict=False):
                self.values[value] = traced
            self._run_body(body, real and self._is_taken(site, body))

    def _arguments(self, site: Site) -> list[Traced]:
        node = site.node
        if site.is_call:
            return self.inputs_of([node])
        given = [v if v is None else replace(self.value(v), static=False) for v in node.inputs]
        if node.op_type == "Loop":
            first_turn = [Traced(np.array(0, np.int64)), Traced(np.array(True))]
            return [*first_turn, *filter(None, given[2:])]
        arguments = list(filter(None, given))
        if node.op_type == "Scan":
            count = node.attributes.get_int("num_scan_inputs", 0)
            axes = node.attributes.get_ints("scan_input_axes") or [0] * count
            for at, axis in zip(range(len(arguments) - count, len(arguments)), axes, strict=False):
                whole = np.asarray(arguments[at].content)
                if whole.size and -whole.ndim <= axis < whole.ndim:
                    arguments[at] = replace(arguments[at], content=np.asarray(whole.take(0, axis)))
        elif node.op_type == "SequenceMap":
            return [
                replace(t, content=t.content[0]) if isinstance(t.content, list) and t.content else t
                for t in arguments
            ]
        return arguments

    def _is_taken(self, site: Site, body: Body) -> bool:
        node = site.node
        if node.op_type != "If" or node.inputs[0] is None:
            return True
        branch = "then_branch" if np.all(self.value(node.inputs[0]).content) else "else_branch"
        return node.attributes.get_graph(branch) is body.graph

    def _guess(self, value: ir.Value, given: Sequence[Traced]) -> Traced:
        """The declared type and shape; where those are open, the first input's."""
        arrays = [t.content for t in given if isinstance(t.content, np.ndarray)]
        like = arrays[0] if arrays else np.ones(1, np.float32)
        shape = like.shape
        if value.shape is not None:
            open_sizes = like.shape if len(value.shape) == like.ndim else [1] * len(value.shape)
            shape = tuple(
                dim if isinstance(dim, int) else self._dims.get(str(dim), size)
                for dim, size in zip(value.shape, open_sizes, strict=True)
            )
        dtype = value.dtype.numpy() if value.dtype else like.dtype
        if (shape, dtype) == (like.shape, like.dtype):
            return Traced(like, real=False)
        # Positive, and 0 as an integer: valid for as many operators as can be.
        numbers = np.asarray(np.random.default_rng(0).uniform(0.1, 0.9, shape))
        return Traced(numbers.astype(str if dtype.kind == "O" else dtype).astype(dtype), real=False)


def _computed(
    sites: Sequence[Site], given: Sequence[Traced], runtime: Runtime
) -> dict[ir.Value, Any] | None:
    """Every output of the nodes, or None if the runtime cannot give them."""
    nodes = [site.node for site in sites]
    outputs = [value for node in nodes for value in node.outputs if value.name]
    small = [t.static and getattr(t.content, "nbytes", 0) < _LARGEST_EMBEDDED for t in given]
    try:
        model = cut(nodes, sites[0].model, outputs)
        feeds = supply(model, [traced.content for traced in given], small)
        for output in model.graph.outputs:
            output.shape = None
        with scratch_folder() as folder:
            save_graph(model, path := folder / "cut.onnx")
            with runtime.load(path) as loaded:
                computed = loaded.run(feeds)
        return {value: computed[str(value.name)] for value in outputs}
    except Exception:
        return None


def _array(tensor: ir.TensorProtocol) -> np.ndarray[Any, Any]:
    array = np.asarray(tensor.numpy())
    if tensor.dtype == ir.DataType.STRING:
        texts = [item.decode(errors="replace") for item in array.flat]
        return np.array(texts, dtype=object).reshape(array.shape)
    return array
