"""What the host relies on in a backend. A refusal is never a fault, but for a lone Relu."""

import platform
import sys
import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import onnx

from zoo._base.errors import Unavailable
from zoo._conformance.checks import (
    Checks,
    Fault,
    Inapplicable,
    contents,
    require,
    require_untouched,
)
from zoo._conformance.graphs import UNKNOWN_OPERATOR, Values, floats, require_same, stored
from zoo._graph.builder import parse_model
from zoo._runtime.backend import LoadedGraph, Runtime, cause_of
from zoo._types.specs import BackendSpec
from zoo._verify.tolerance import Array


@dataclass(frozen=True)
class Case:
    text: str
    inputs: Values
    expected: Values
    weights: Mapping[str, Array] = field(default_factory=dict)


def relu(x: Array) -> Array:
    return np.asarray(np.maximum(x, 0))


def relu_case(
    shape: tuple[int, ...] = (2, 3), seed: int = 0, names: tuple[str, str] = ("x", "y")
) -> Case:
    (x, y), value = names, floats(*shape, seed=seed)
    kind = f"float{list(shape)}" if shape else "float"
    return Case(
        f"g ({kind} {x}) => ({kind} {y}) {{ {y} = Relu ({x}) }}", {x: value}, {y: relu(value)}
    )


_X, _ROWS, _W = floats(2, 3), floats(16, 32), floats(16, 32, seed=1)
_LARGE = np.array([2**20 + 1, -7], np.int64)


def _of_x(kind: str, nodes: str, y: Array | list[Array]) -> Case:
    return Case(f"g (float[2, 3] x) => ({kind} y) {{ {nodes} }}", {"x": _X}, {"y": y})


def _doubling(kind: str, x: Array) -> Case:
    return Case(f"g ({kind}[2] x) => ({kind}[2] y) {{ y = Add (x, x) }}", {"x": x}, {"y": x + x})


def _with_weights(kind: str, nodes: str, y: Array, w: Array) -> Case:
    return Case(
        f"g (float[16, 32] x) => ({kind} y) {{ {nodes} }}", {"x": _ROWS}, {"y": y}, {"w": w}
    )


TYPES = (
    relu_case(shape=()),
    relu_case(shape=(1, 3, 1)),
    relu_case(shape=(0, 3)),
    _doubling("int64", _LARGE),
    _doubling("int32", _LARGE.astype(np.int32)),
    _doubling("double", np.array([0.5, -3], np.float64)),
    _doubling("float16", np.array([0.5, -3], np.float16)),
    _of_x("bool[2, 3]", "r = Relu (x)  y = Greater (r, x)", _X < 0),
    _of_x("int64[2]", "y = Shape (x)", np.array([2, 3], np.int64)),
    _of_x("int64[2]", "y = ArgMax <axis = 1, keepdims = 0> (x)", _X.argmax(1).astype(np.int64)),
    _of_x("float", "y = ReduceMax <keepdims = 0> (x)", np.asarray(_X.max())),
    _of_x("seq(float[2, 3])", "r = Relu (x)  y = SequenceConstruct (x, r)", [_X, relu(_X)]),
)


def _wide(kind: str, nodes: str, x: Array, y: Array, **weights: Array) -> Case:
    result = {"int64": "int64", "float64": "double"}[y.dtype.name]
    text = f"g ({kind}[2] x) => ({result}{list(y.shape)} y) {{ {nodes} }}"
    return Case(text, {"x": x}, {"y": y}, weights)


_SMALL, _HALF_WAY, _HUGE = (np.array([3, n], np.int64) for n in (5, 2 * 10**9, 4 * 10**9))
_FINE, _ONES = np.array([1 + 2.0**-40, 0.1]), np.ones(2)

WIDE_VALUES = (
    _doubling("int64", _HUGE),
    _doubling("int64", _HALF_WAY),
    _wide("int64", "y = Add (x, w)", _SMALL, _SMALL + _HUGE, w=_HUGE),
    _wide("int64", "s = Mul (x, x)  y = Div (s, x)", _HALF_WAY, _HALF_WAY),
    _wide("int64", "y = ReduceSum (x)", _HUGE, _HUGE.sum(keepdims=True)),
    _wide("float", "y = Cast <to = 7> (x)", _HUGE.astype(np.float32), _HUGE),
    _doubling("double", _FINE),
    _wide("double", "y = Mul (x, w)", _ONES, _FINE, w=_FINE),
    _wide("double", "y = Add (x, w)", _ONES, _ONES + 2.0**-40, w=_ONES * 2.0**-40),
)

OPERATORS = (
    _of_x("float[2, 3]", "y = LeakyRelu <alpha = 0.3> (x)", np.where(_X < 0, 0.3 * _X, _X)),
    _of_x("float[2, 3]", "y = Softmax <axis = 0> (x)", np.exp(_X) / np.exp(_X).sum(0)),
    _of_x("float[2, 2]", "y = Gemm <transB = 1, alpha = 2.0> (x, x)", 2 * _X @ _X.T),
    _of_x("float[2, 3]", "y = Transpose <perm = [0, 1]> (x)", _X),
    _of_x("float[4, 3]", "r = Relu (x)  y = Concat <axis = 0> (r, x)", np.vstack([relu(_X), _X])),
    _of_x("float[2, 3]", "r = Relu (x)  y = Sub (x, r)", _X - relu(_X)),
)

WEIGHTED = (
    _with_weights("float[16, 32]", "y = Add (x, w)", _ROWS + _W, _W),
    _with_weights("float[16, 16]", "y = MatMul (x, w)", _ROWS @ _W.T, _W.T),
    _with_weights("float[16, 32]", "y = Relu (w)", relu(_W), _W),
)


class _Refused(Inapplicable):
    pass


class BackendChecks(Checks[BackendSpec]):
    _kind = BackendSpec

    def runs_a_lone_relu(self) -> None:
        """`load(path).run(inputs)` gives a mapping of outputs by name. A backend that cannot run
        one Relu is reported as unavailable."""
        with self._plain() as loaded:
            self._try(loaded, relu_case())

    def describes_itself(self) -> None:
        """`version`, `device` and `precision` are text, and go into reports and cache keys.
        `thread_safe` is True or False."""
        backend = self._runtime.choice.create()
        for name in ("version", "device", "precision"):
            value = getattr(backend, name, None)
            value = value() if callable(value) else value
            require(isinstance(value, str | None), f"its {name} is {value!r}, not text")
        safe = getattr(backend, "thread_safe", False)
        require(isinstance(safe, bool), f"its thread_safe is {safe!r}, which counts as a promise")

    def binds_values_by_name(self) -> None:
        """Inputs come in any order, and outputs are looked up by the graph's own names."""
        for m, z, a in (("m", "z", "a"), ("input.1", "in/z:0", "3")):
            ins = ", ".join(f'float[2, 3] "{name}"' for name in (m, z, a))
            outs = ", ".join(f'float[2, 3] "{name}_out"' for name in (z, a, m))
            nodes = " ".join(f'"{name}_out" = Relu ("{name}")' for name in (a, m, z))
            inputs = {name: floats(2, 3, seed=seed) for seed, name in enumerate((a, z, m))}
            expected = {f"{name}_out": relu(value) for name, value in inputs.items()}
            self._try_once(Case(f"g ({ins}) => ({outs}) {{ {nodes} }}", inputs, expected))

    def keeps_types_and_shapes(self) -> None:
        """Each output is a numpy array of the type and shape that the graph gives it, and a
        sequence is a list. Raise where the runtime cannot do that."""
        self._try_each(TYPES)

    def keeps_wide_values_or_refuses(self) -> None:
        """A runtime that computes int64 in 32 bits, or float64 in float32, raises for an input,
        constant or result that this would change."""
        for case in WIDE_VALUES:
            path = self._file(parse_model(case.text, **case.weights))
            with suppress(_Refused), self._loaded(path) as loaded:
                got, wanted = self._try(loaded, case)["y"].tolist(), case.expected["y"].tolist()
                require(got == wanted, f"for {case.text}, y is {got}, not {wanted}")

    def computes_right_or_refuses(self) -> None:
        """An operator or attribute that the runtime lacks is an exception, never a guess."""
        self._try_each(OPERATORS)

    def refuses_an_unknown_operator(self) -> None:
        """An exception from `load` or `run` is how coverage learns that a graph is unsupported."""
        with suppress(_Refused), self._loaded(self._file(parse_model(UNKNOWN_OPERATOR))) as loaded:
            self._run(loaded, {"x": floats(2, 3)})
            raise Fault("it ran a graph with the operator org.example.NoSuchOperator")
        self.runs_a_lone_relu()

    def follows_symbolic_sizes(self) -> None:
        """One session is run at several sizes."""
        text = "g (float[n, 3] x) => (float[n, 3] y) { y = Relu (x) }"
        with self._loaded(self._file(parse_model(text))) as loaded:
            for size in (2, 5, 1, 2):
                x = floats(size, 3, seed=size)
                self._try(loaded, Case(text, {"x": x}, {"y": relu(x)}))

    def reads_external_weights(self) -> None:
        """A stored model has its weights in a file beside it, whose name is relative to the
        model's folder and not to the working directory. Loading leaves that folder as it is."""
        for case in WEIGHTED:
            with suppress(_Refused):
                self._try_once(case)
                break
        else:
            raise Inapplicable("it refuses every graph with weights")
        path = stored(parse_model(case.text, **case.weights), self._new_folder())
        before = contents(path.parent)
        with self._insisting("once its weights are external"), self._loaded(path) as loaded:
            self._try(loaded, case)
        require_untouched(before, contents(path.parent))

    def leaves_its_inputs_alone(self) -> None:
        """The same arrays go to other backends afterwards, so never compute in place."""
        case = relu_case()
        given = {"x": case.inputs["x"].copy()}
        with self._plain() as loaded:
            self._run(loaded, given)
        require(list(given) == ["x"], "it changed the mapping of inputs")
        require(np.array_equal(given["x"], case.inputs["x"]), "it changed its input x")

    def takes_any_array_layout(self) -> None:
        """An input may be read-only, transposed or a slice. `np.ascontiguousarray` copies it."""
        frozen = floats(2, 3)
        frozen.flags.writeable = False
        with self._plain() as loaded:
            for x in (frozen, floats(3, 2).T, floats(2, 6)[:, ::2]):
                self._try(loaded, Case("a Relu of a view", {"x": x}, {"y": relu(x)}))

    def keeps_earlier_results(self) -> None:
        """Results are kept while the session runs again, and after it is closed. Copy them out
        of any buffer that the runtime reuses."""
        first = relu_case()
        with self._plain() as loaded:
            outputs = self._try(loaded, first)
            self._run(loaded, relu_case(seed=1).inputs)
        self._judge(first, outputs, "after a second run, in the first run's result")

    def keeps_no_state(self) -> None:
        """A result depends on that call's inputs alone: not on earlier calls, failed or not, and
        not on other sessions."""
        other = relu_case(shape=(4,), names=("u", "v"))
        with self._plain() as loaded:
            self._try(loaded, relu_case())
            with self._loaded(self._file(parse_model(other.text))) as second:
                self._try(second, other)
                self._try(loaded, relu_case(seed=1))
            with suppress(_Refused):
                self._run(loaded, {})
            self._try(loaded, relu_case())

    def is_as_thread_safe_as_it_says(self) -> None:
        """With `thread_safe = True`, threads call one session at once. Leave it out, and the
        host makes them take turns."""
        if not self._runtime.thread_safe:
            raise Inapplicable("it does not claim to be thread-safe")
        cases = [relu_case(shape=(64, 256), seed=seed) for seed in range(4)]
        start, usual = threading.Barrier(len(cases)), sys.getswitchinterval()

        def repeat(case: Case) -> list[Values]:
            start.wait()
            return [self._run(loaded, case.inputs) for _ in range(10)]

        with self._loaded(self._file(parse_model(cases[0].text))) as loaded:
            sys.setswitchinterval(1e-6)
            try:
                with self._insisting("from four threads"), ThreadPoolExecutor(len(cases)) as pool:
                    results = list(pool.map(repeat, cases))
            finally:
                sys.setswitchinterval(usual)
        for case, runs in zip(cases, results, strict=True):
            for outputs in runs:
                self._judge(case, outputs, "with four threads at once")

    def places_the_graphs_own_nodes(self) -> None:
        """`placement()` gives devices by the graph's node names. One that is not spelled as the
        backend's `device` makes the result `fallback`."""
        case, device = relu_case(), self._runtime.device
        model = parse_model(case.text)
        model.graph.node[0].name = "the_relu"
        with self._loaded(self._file(model)) as loaded:
            self._try(loaded, case)
            placement = loaded.placement()
        if not placement:
            raise Inapplicable("it does not say where nodes run")
        for node, where in placement.items():
            require(node == "the_relu", f"it places {node!r}, and the only node is 'the_relu'")
            elsewhere = isinstance(where, str) and "cpu" not in device and where.lower() != device
            require(where == device or elsewhere, f"it puts a Relu on {where!r}, not {device!r}")

    @cached_property
    def _runtime(self) -> Runtime:
        if (system := self._choice.spec.system) not in (None, platform.system()):
            raise Inapplicable(f"it runs only on {system}")
        return Runtime(self._choice)

    def _file(self, model: onnx.ModelProto) -> Path:
        onnx.save(model, path := self._new_folder() / "model.onnx")
        return path

    @contextmanager
    def _insisting(self, situation: str) -> Iterator[None]:
        try:
            yield
        except _Refused as refusal:
            raise Fault(f"{situation}, {refusal}") from refusal

    @contextmanager
    def _plain(self) -> Iterator[LoadedGraph]:
        path = self._file(parse_model(relu_case().text))
        with self._insisting("for a lone Relu"), self._loaded(path) as loaded:
            yield loaded

    def _loaded(self, path: Path) -> LoadedGraph:
        runtime = self._runtime
        with _as_refusal("load"):
            return runtime.load(path)

    def _run(self, loaded: LoadedGraph, inputs: Values) -> Values:
        with _as_refusal("run"):
            return loaded.run(inputs)

    def _try(self, loaded: LoadedGraph, case: Case) -> Values:
        # A read-only array stays so, and a view keeps its layout.
        inputs = {n: v.copy() if v.flags.owndata and v.flags.writeable else v
                  for n, v in case.inputs.items()}  # fmt: skip
        outputs = self._run(loaded, inputs)
        self._judge(case, outputs, f"for {' '.join(case.text.split())}")
        return outputs

    def _try_once(self, case: Case) -> None:
        with self._loaded(self._file(parse_model(case.text, **case.weights))) as loaded:
            self._try(loaded, case)

    def _try_each(self, cases: tuple[Case, ...]) -> None:
        for case in cases:
            with suppress(_Refused):
                self._try_once(case)

    def _judge(self, case: Case, outputs: Values, situation: str) -> None:
        for name, wanted in case.expected.items():
            got = outputs.get(name, wanted)
            kind = list if isinstance(wanted, list) else np.ndarray
            require(isinstance(got, kind), f"{situation}, {name} is a {type(got).__name__}")
            if kind is np.ndarray and got.dtype != wanted.dtype:
                raise Fault(f"{situation}, {name} is {got.dtype}, not {wanted.dtype}")
        require_same(case.expected, outputs, situation, self._runtime.precision)


@contextmanager
def _as_refusal(method: str) -> Iterator[None]:
    try:
        yield
    except Unavailable:
        raise
    except Exception as error:
        raise _Refused(f"its {method}() refuses: {cause_of(error)}") from error
