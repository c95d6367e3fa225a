"""Which branches of its Ifs a graph takes, and inputs that send it down the others."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import onnx
from msgspec.structs import replace
from onnx import TensorProto, helper

from zoo._plugins.choice import choose
from zoo._runtime.backend import LoadedGraph, Runtime
from zoo._store.cases import CaseInfo
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo, ValueRange
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import case_inputs
from zoo._verify.inputs import draw, is_setting, shapes_of
from zoo._verify.sizes import FALLBACKS, USUAL, Shapes, Sizes, input_shapes, is_affordable
from zoo._verify.twins import twin_giving
from zoo._verify.uses import Uses, bodies_of, outline

_REALS = ((-1, -0.1), (0.1, 1), (-30, -3), (3, 30), (-1e-3, 1e-3), (0, 0), (-300, 300))
_WHOLES = ((0, 0), (1, 1), (2, 2), (5, 5), (-1, -1), (0, 3), (11, 11))
_WIDE_TYPES = ("float32", "float64", "int32", "int64")
_MOST_LIMITS, _LARGEST_SIZE = 6, 1024
# Exporters write a squeeze as an If on a size, one side of which can never be taken.
_IDLE = {"Constant", "Identity", "Squeeze", "Unsqueeze"}
_ONE = helper.make_tensor("", TensorProto.FLOAT, [], [1])
_ZERO = helper.make_tensor("", TensorProto.FLOAT, [], [0])

Inputs = dict[str, Any]


def branching_inputs(
    graph: GraphInfo,
    declared: GraphInfo,
    uses: Uses,
    pins: Mapping[str, int],
    had: Sequence[Inputs],
) -> list[Inputs]:
    """Those that take a branch which none of `had` does. `graph` has its settings chosen."""
    with _watching(graph) as watch:
        if not watch.untaken:
            return []
        shapes = [shapes_of(inputs) for inputs in had]
        tried = [each for each in shapes if each.keys() == {i.name for i in graph.inputs}][-2:]
        tried = tried or [input_shapes(graph, USUAL[0], pins)]
        limits = sorted(uses.limits, key=abs)[-_MOST_LIMITS:]
        values = (*_around(limits, declared, tried[0]), *_other_values(declared, tried))
        if watch.twin is None:  # Any of them may be the one.
            return list(values)
        for inputs in had:
            watch.takes_another(inputs)
        candidates = itertools.chain(
            _other_settings(graph, uses, pins, tried[0]), values, _other_sizes(limits, graph, pins)
        )
        wanted = itertools.takewhile(lambda _: watch.untaken, candidates)
        return [inputs for inputs in wanted if watch.takes_another(inputs)]


def untaken_branches(
    graphs: Sequence[GraphInfo], folder: Path, cases: Sequence[CaseInfo]
) -> list[str]:
    """Those that none of the cases goes through."""
    names = []
    for graph in graphs:
        with _watching(graph) as watch:
            for case in cases:
                if watch.untaken and case.graph == graph.name:
                    watch.takes_another(case_inputs(folder, case))
            place = f" in the {graph.name}" * (len(graphs) > 1)
            names += [name + place for name in watch.untaken.values()]
    return names


class _Watch:
    """`twin` gives out how often each branch was taken. It is None if nothing here loads it."""

    def __init__(self, twin: LoadedGraph | None, counters: dict[str, str]) -> None:
        self.twin, self.untaken = twin, counters

    def takes_another(self, inputs: Inputs) -> bool:
        try:
            counts = self.twin.run(inputs) if self.twin else {}
        except Exception:
            return False
        taken = [counter for counter in self.untaken if counts.get(counter)]
        for counter in taken:
            del self.untaken[counter]
        return bool(taken)


@contextmanager
def _watching(graph: GraphInfo) -> Iterator[_Watch]:
    model = outline(path := Path(graph.path))
    inputs = {info.name for info in graph.inputs}
    counters = _Counters(inputs).add_to(model.graph)
    with ExitStack() as stack:
        twin = None
        if counters:
            file = stack.enter_context(twin_giving(model, path, counters.keys()))
            for name in (DEFAULT_BACKEND, REFERENCE_BACKEND):
                with suppress(Exception):  # The check proper reports a graph that does not load.
                    twin = stack.enter_context(Runtime(choose(BackendSpec, name)).load(file))
                    break
        yield _Watch(twin, counters)


class _Counters:
    """Gives each branch that the inputs decide on a counter, and hands it out of every body."""

    def __init__(self, inputs: set[str]) -> None:
        self._by_value, self._by_anything = set(inputs), set(inputs)
        self._names = (f"zoo.taken.{number}" for number in itertools.count())

    def add_to(self, graph: onnx.GraphProto) -> dict[str, str]:
        """The counters that are now values of `graph`, each with its branch in words."""
        counters: dict[str, str] = {}
        for node in list(graph.node):
            self._follow(node, node.input, [v.name for g in bodies_of(node) for v in g.input])
            results = list(node.output)
            if node.op_type == "If":
                counters |= self._of_if(node)
            elif node.op_type in ("Loop", "Scan"):
                counters |= self._of_loop(node, graph)
            inner = (value.name for body in bodies_of(node) for value in body.output)
            self._follow(node, [*node.input, *inner], results)
        return counters

    def _follow(self, node: onnx.NodeProto, read: Iterable[str], written: Sequence[str]) -> None:
        if not self._by_anything.isdisjoint(read):
            self._by_anything.update(filter(None, written))
        if not self._by_value.isdisjoint(read) and node.op_type not in ("Shape", "Size"):
            self._by_value.update(filter(None, written))

    def _of_if(self, node: onnx.NodeProto) -> dict[str, str]:
        sides = {each.name.removesuffix("_branch"): each.g for each in node.attribute}
        is_idle = all(inner.op_type in _IDLE for side in sides.values() for inner in side.node)
        counts = node.input[0] in (self._by_value if is_idle else self._by_anything)
        title, counters = node.name or f"of {node.output[0]}", {}
        for name, side in sides.items():
            own = (
                {self._constant(side, _ONE): f"the {name} branch of the If {title}"}
                if counts
                else {}
            )
            for counter, words in (own | self.add_to(side)).items():
                for each in sides.values():
                    given = counter if each is side else self._constant(each, _ZERO)
                    each.output.append(helper.make_tensor_value_info(given, TensorProto.FLOAT, []))
                node.output.append(outer := next(self._names))
                counters[outer] = words
        return counters

    def _of_loop(self, node: onnx.NodeProto, graph: onnx.GraphProto) -> dict[str, str]:
        counters = {}
        for body in bodies_of(node):
            for counter, words in self.add_to(body).items():
                body.output.append(helper.make_tensor_value_info(counter, TensorProto.FLOAT, []))
                for each in node.attribute:
                    if each.name in ("scan_output_axes", "scan_output_directions"):
                        each.ints.append(0)
                turns, total = next(self._names), next(self._names)
                node.output.append(turns)
                graph.node.append(helper.make_node("ReduceSum", [turns], [total], keepdims=0))
                counters[total] = words
        return counters

    def _constant(self, graph: onnx.GraphProto, value: TensorProto) -> str:
        graph.node.append(
            helper.make_node("Constant", [], [name := next(self._names)], value=value)
        )
        return name


def _other_settings(
    graph: GraphInfo, uses: Uses, pins: Mapping[str, int], taken: Shapes
) -> Iterator[Inputs]:
    """Another setting, such as half the sample rate, may need other sizes as well."""
    others = [input_shapes(graph, series[0], pins) for series in (USUAL, *FALLBACKS)]
    for info in filter(is_setting, graph.inputs):
        if choices := uses.choices.get(info.name):
            for value in (*choices[1:], choices[0] // 2):
                values = {**graph.values, info.name: ValueRange(value, value)}
                for shapes in (taken, *others):
                    yield draw(replace(graph, values=values), shapes, seed=0)


def _around(limits: Sequence[float], graph: GraphInfo, shapes: Shapes) -> Iterator[Inputs]:
    """Inputs past each limit, and at it. The usual ones are mostly on its near side."""
    free = [
        info.name
        for info in graph.inputs
        if info.name not in graph.values and info.dtype in _WIDE_TYPES
    ]
    for limit in limits if free else ():
        for ends in (sorted((limit * 1.5, limit * 3)), (limit, limit)):
            values = {**graph.values, **dict.fromkeys(free, ValueRange(*ends))}
            yield draw(replace(graph, values=values), shapes, seed=0)


def _other_values(graph: GraphInfo, shapes: Sequence[Shapes]) -> Iterator[Inputs]:
    """All inputs of one sign and scale, and then neighbours of different ones."""
    free = [info for info in graph.inputs if info.name not in graph.values]
    strides = (0, 1) if len(free) > 1 else (0,) if free else ()
    for stride in strides:
        for turn in range(len(_REALS)):
            values = dict(graph.values)
            for place, info in enumerate(free):
                if info.dtype.startswith(("float", "int")):
                    table = _REALS if "float" in info.dtype else _WHOLES
                    values[info.name] = ValueRange(*table[(turn + stride * place) % len(table)])
            yield draw(replace(graph, values=values), shapes[turn % len(shapes)], seed=turn)
    for end in ("low", "high") if graph.values else ():
        values = {
            name: replace(valid, low=getattr(valid, end), high=getattr(valid, end))
            for name, valid in graph.values.items()
        }
        yield draw(replace(graph, values=values), shapes[0], seed=0)


def _other_sizes(
    limits: Sequence[float], graph: GraphInfo, pins: Mapping[str, int]
) -> Iterator[Inputs]:
    """The limit may be one on a length, or on the number of rows."""
    for limit in (1, *(int(limit) for limit in limits if 1 < limit <= _LARGEST_SIZE)):
        for n in (limit, limit + 1):
            for sizes in (Sizes(1, n, 4, n), Sizes(n, 7, 4, 16)):
                if is_affordable(graph, shapes := input_shapes(graph, sizes, pins)):
                    yield draw(graph, shapes, seed=0)
