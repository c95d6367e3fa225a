"""What the host relies on in a pass."""

from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper

from zoo._base.errors import ZooError
from zoo._conformance.checks import Checks, Fault, Inapplicable, require
from zoo._conformance.graphs import (
    UNKNOWN_OPERATOR,
    CannotRun,
    Values,
    computed,
    info_of,
    perceptron,
    read,
    require_same,
    require_valid,
    stored,
)
from zoo._graph.builder import parse_model
from zoo._graph.files import load_graph
from zoo._types.model import TensorInfo, described
from zoo._types.specs import PassSpec
from zoo._verify.inputs import drawn_inputs

_LEAST_COSINE = 0.99

BYSTANDERS = {
    "a lone Relu": "g (float[2] x) => (float[2] y) { y = Relu (x) }",
    "a graph of integers": """g (int64[n, 3] x) => (int64[n, 3] y, int64[2] size) {
        y = Add (x, x)  size = Shape (y)
    }""",
    "a loop": """g (float[n] x) => (float[n] y) <int64 count = {3}, bool go = {1}> {
        y = Loop (count, go, x) <body = b (int64 i, bool c, float[n] v) => (bool d, float[n] w) {
            d = Identity (c)  w = Add (v, x)
        }>
    }""",
    "a local function": """g (float[2] x) => (float[2] y) { y = org.example.Twice (x) }
        <domain: "org.example", opset_import: ["": 13]> Twice (a) => (b) { b = Add (a, a) }""",
}


@dataclass(frozen=True)
class _Rewrite:
    before: Path
    after: Path
    modified: bool
    changed: bool


class PassChecks(Checks[PassSpec]):
    _kind = PassSpec

    def changes_the_sample(self) -> None:
        """The sample is a graph that the pass is for. On any other, the checks prove nothing."""
        require(self._rewrite(read(self._sample)).changed, "it left the sample as it was")

    def leaves_a_valid_graph(self) -> None:
        """The result passes ONNX's checker: nodes in order, names unique, and every operator's
        domain among the opset imports."""
        require_valid(self._rewrite(read(self._sample)).after, "the result")

    def keeps_the_interface(self) -> None:
        """Inputs and outputs keep their names, order and types. Only a free size may be fixed."""
        _require_same_interface(self._rewrite(read(self._sample)), "on the sample")

    def keeps_the_numbers(self) -> None:
        """The result computes what the sample does, at every size. Only a pass of the kind
        `precision` may round, to a cosine of 0.99."""
        self._require_same_numbers(self._rewrite(read(self._sample)), "on the sample")

    def reports_modified_truly(self) -> None:
        """`PassResult.modified` decides what is recorded, and what fixing and tuning try."""
        first = self._rewrite(read(self._sample))
        rewrites = {"on the sample": first}
        with suppress(ZooError):
            rewrites["on its own result"] = self._rewrite(onnx.load(first.after))
        with suppress(ZooError):
            rewrites["on a lone Relu"] = self._rewrite(parse_model(BYSTANDERS["a lone Relu"]))
        for situation, rewrite in rewrites.items():
            did = "changed the graph" if rewrite.changed else "changed nothing"
            require(
                rewrite.modified == rewrite.changed,
                f"{situation}, it {did} and gave modified={rewrite.modified}",
            )

    def is_deterministic(self) -> None:
        """The same graph gives the same result, whatever the pass saw before: the store and the
        caches know a model by its hash."""
        first, second = (onnx.load(self._rewrite(read(self._sample)).after) for _ in range(2))
        require(first == second, "two runs on the sample gave different graphs")

    def handles_subgraphs(self) -> None:
        """The bodies of If, Loop and Scan are graphs too, and use values from outside. No pass
        breaks them, and a `lower` pass rewrites them: walk `model.graph.all_nodes()`."""
        situation = "with the sample inside an If"
        rewrite = self._require_no_harm(inside_a_branch(self._sound_sample()), situation)
        if self._choice.spec.kind == "lower":
            require(rewrite and rewrite.changed, f"{situation}, it changed nothing")

    def keeps_values_that_are_outputs(self) -> None:
        """A value in the middle of a pattern may also be an output, and then has to survive."""
        model = with_every_value_an_output(self._sound_sample())
        self._require_no_harm(model, "with every value of the sample an output")

    def harms_no_other_graph(self) -> None:
        """A pass meets graphs that it was not written for. One that the host picks by itself
        (`repair`, `lower`) leaves them working; any other may also raise a ZooError."""
        self._require_no_harm(perceptron(), "on a perceptron with external weights")
        for what, text in BYSTANDERS.items():
            self._require_no_harm(parse_model(text), f"on {what}")
        self._rewrite_or_refuse(parse_model(UNKNOWN_OPERATOR), "on an unknown operator")

    def _sound_sample(self) -> onnx.ModelProto:
        if self._choice.spec.kind == "repair":
            raise Inapplicable("the sample of a repair is too faulty to build on")
        return read(self._sample)

    def _rewrite(self, proto: onnx.ModelProto) -> _Rewrite:
        before = stored(proto, self._new_folder())
        rewrite = self._choice.create()
        require(isinstance(rewrite, ir.passes.PassBase), "it is no onnx_ir.passes.PassBase")
        result = rewrite(load_graph(before))
        after = stored(result.model, self._new_folder())
        return _Rewrite(before, after, result.modified, _substance(before) != _substance(after))

    def _rewrite_or_refuse(self, proto: onnx.ModelProto, situation: str) -> _Rewrite | None:
        try:
            return self._rewrite(proto)
        except ZooError as error:
            chosen_by_the_host = self._choice.spec.kind in ("repair", "lower")
            require(not chosen_by_the_host, f"{situation}, it raised: {error.message}")
            return None
        except Exception as error:
            error.add_note(f"That was {situation}.")
            raise

    def _require_no_harm(self, proto: onnx.ModelProto, situation: str) -> _Rewrite | None:
        rewrite = self._rewrite_or_refuse(proto, situation)
        if rewrite is not None and rewrite.changed:
            require_valid(rewrite.after, f"{situation}, the result")
            _require_same_interface(rewrite, situation)
            self._require_same_numbers(rewrite, situation)
        return rewrite

    def _require_same_numbers(self, rewrite: _Rewrite, situation: str) -> None:
        cases = list(islice(drawn_inputs(info_of(rewrite.after), {}), 3))
        try:
            expected = computed(rewrite.before, cases)
        except CannotRun as cause:
            raise Inapplicable(f"{situation}, no built-in backend runs it: {cause}") from cause
        try:
            results = computed(rewrite.after, cases)
        except CannotRun as cause:
            raise Fault(f"{situation}, the result does not run: {cause}") from cause
        judge = _require_near if self._choice.spec.kind == "precision" else require_same
        for wanted, got in zip(expected, results, strict=True):
            judge(wanted, got, situation)


def _substance(path: Path) -> onnx.ModelProto:
    """Without the inferred shapes, which a pass may add as it looks around."""
    model = load_graph(onnx.load(path))
    for node in model.graph.all_nodes():
        for attribute in node.attributes.values():
            if attribute.type == ir.AttributeType.TENSOR:
                attribute.as_tensor().name = ""  # onnx-ir names a constant when it is looked at.
        for value in node.outputs:
            if not value.is_graph_output():
                value.type = value.shape = None
    return ir.to_proto(model)


def _require_near(expected: Values, actual: Values, situation: str) -> None:
    for name in expected:
        a, b = (np.asarray(values[name], np.float64).ravel() for values in (expected, actual))
        cosine = 1 if np.array_equal(a, b) else a @ b / (np.linalg.norm(a) * np.linalg.norm(b))
        require(cosine >= _LEAST_COSINE, f"{situation}, {name} has a cosine of {cosine:.3f}")


def _require_same_interface(rewrite: _Rewrite, situation: str) -> None:
    before, after = info_of(rewrite.before), info_of(rewrite.after)
    for old, new in ((before.inputs, after.inputs), (before.outputs, after.outputs)):
        require(
            len(old) == len(new) and all(map(_still_fits, old, new)),
            f"{situation}, ({_listed(old)}) became ({_listed(new)})",
        )


def _still_fits(old: TensorInfo, new: TensorInfo) -> bool:
    if (old.name, old.dtype) != (new.name, new.dtype):
        return False
    if old.shape is None or new.shape is None:
        return old.shape is None
    return len(old.shape) == len(new.shape) and all(
        was == now or not isinstance(was, int)
        for was, now in zip(old.shape, new.shape, strict=True)
    )


def _listed(infos: tuple[TensorInfo, ...]) -> str:
    return ", ".join(f"{info.name}: {described(info)}" for info in infos)


def inside_a_branch(model: onnx.ModelProto) -> onnx.ModelProto:
    """The graph as both branches of an If. Its inputs and weights stay outside."""
    graph = model.graph
    branches: dict[str, Any] = {}
    for side in ("then_branch", "else_branch"):
        prefixed = onnx.compose.add_prefix_graph(
            graph, f"{side}_", rename_inputs=False, rename_initializers=False
        )
        outside = [v.name for v in graph.input] + [w.name for w in graph.initializer]
        outer = {f"{side}_{name}": name for name in outside}
        for node in prefixed.node:
            node.input[:] = [outer.get(name, name) for name in node.input]
        branches[side] = helper.make_graph(prefixed.node, side, [], prefixed.output)
    names = [output.name for output in graph.output]
    del graph.node[:], graph.value_info[:]
    graph.node.append(helper.make_node("If", ["which_branch"], names, **branches))
    graph.input.append(helper.make_tensor_value_info("which_branch", onnx.TensorProto.BOOL, []))
    return model


def with_every_value_an_output(model: onnx.ModelProto) -> onnx.ModelProto:
    """Those whose type and rank can be inferred, since an output has to declare them."""
    graph = model.graph
    inner = {name for node in graph.node for name in node.output} - {o.name for o in graph.output}
    graph.output.extend(
        value
        for value in onnx.shape_inference.infer_shapes(model).graph.value_info
        if value.name in inner and value.type.tensor_type.HasField("shape")
    )
    return model
