"""Running a graph a few nodes at a time, with its weights read where they lie."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime

from zoo.graph import constant_of, cut, free_values
from zoo.plugin import thread_limit
from zoo_plugins.passes.precision.editing import Array

Values = dict[ir.Value, Any]
"""What the values of a graph hold in one run."""

# onnxruntime wants to see shapes and axes while it loads.
_LARGEST_INLINED = 1024


class CannotRun(Exception):
    """onnxruntime's errors share no base class."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(str(cause).strip().partition("\n")[0][:200])


def values_fed(graph: ir.Graph, feed: Mapping[str, Any]) -> Values:
    defaults = {v: v.const_value.numpy() for v in graph.inputs if v.const_value is not None}
    return defaults | {value: feed[str(value.name)] for value in graph.inputs if value.name in feed}


def nodes_behind(
    graph: ir.Graph, values: Iterable[ir.Value], known: Iterable[ir.Value] = ()
) -> list[ir.Node]:
    """Those that compute `values` from the `known` ones and the constants, in order."""
    seen, waiting, found = set(known), list(values), set()
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            if (node := value.producer()) and node not in found and constant_of(value) is None:
                found.add(node)
                waiting += free_values([node])
    return [node for node in graph if node in found]


class Stage:
    """Some nodes in a session of their own. Their weights are inputs, so none is copied.

    `like` holds what they read. What is `disturbed` can have an error added to it in a run.
    """

    def __init__(
        self,
        model: ir.Model,
        nodes: Sequence[ir.Node],
        outputs: Sequence[ir.Value],
        like: Values,
        disturbed: Iterable[ir.Value] = (),
    ) -> None:
        self._outputs, self._read = outputs, []
        self.weights: Values = {}
        part = cut(nodes, model, outputs)
        for value, copy in zip(free_values(nodes), list(part.graph.inputs), strict=True):
            tensor = constant_of(value)
            if tensor is not None and tensor.nbytes <= _LARGEST_INLINED:
                part.graph.inputs.remove(copy)
                copy.const_value = ir.Tensor(tensor.numpy(), name=copy.name)
                part.graph.register_initializer(copy)
            elif tensor is not None:
                self.weights[value] = tensor.numpy()
                copy.type, copy.shape = ir.TensorType(tensor.dtype), ir.Shape(tensor.shape.numpy())
            else:
                self._read.append(value)
                copy.type, copy.shape = copy.type or _type_of(like[value]), None
        self._calm = _open_to_errors(part.graph, {str(value.name) for value in disturbed})
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 4
        options.intra_op_num_threads = thread_limit()
        options.enable_cpu_mem_arena = False
        # numpy works between the runs, and needs the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        try:
            self._session = onnxruntime.InferenceSession(
                ir.to_proto(part).SerializeToString(), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise CannotRun(error) from error

    def run(
        self, values: Values, weights: Values | None = None, errors: Values | None = None
    ) -> Values:
        given = self.weights | (weights or {}) | {value: values[value] for value in self._read}
        feed = self._calm | {str(value.name): content for value, content in given.items()}
        feed |= {_error_of(str(value.name)): error for value, error in (errors or {}).items()}
        try:
            results = self._session.run([value.name for value in self._outputs], feed)
        except Exception as error:
            raise CannotRun(error) from error
        return dict(zip(self._outputs, results, strict=True))


class TwinRuns:
    """Takes real inputs through a graph twice: as it is, and with the weights rounded so far.

    Only the values that are still to be read are kept. `wanted` has each value as often as it
    will be asked for.
    """

    def __init__(
        self, model: ir.Model, feeds: Sequence[Mapping[str, Any]], wanted: Iterable[ir.Value]
    ) -> None:
        self._model, self._wanted = model, Counter(wanted)
        self._to_run = {
            node: free_values([node]) for node in nodes_behind(model.graph, self._wanted)
        }
        self._exact = [values_fed(model.graph, feed) for feed in feeds]
        self._rounded = [dict(values) for values in self._exact]
        self.replaced: dict[ir.Value, Callable[[], Array]] = {}
        """What stands for a weight in the second run."""

    def reach(self, values: Sequence[ir.Value]) -> list[tuple[Values, Values]]:
        """For each input, what both runs hold once they have these."""
        nodes = nodes_behind(self._model.graph, values, self._exact[0])
        for node in nodes:
            self._to_run.pop(node, None)
        live = set(self._wanted).union(*self._to_run.values())
        self._wanted -= Counter(values)
        if nodes:
            made = [value for node in nodes for value in node.outputs if value in live]
            stage = Stage(self._model, nodes, made, self._exact[0])
            rounded = {w: self.replaced[w]() for w in stage.weights if w in self.replaced}
            for runs, weights in ((self._exact, None), (self._rounded, rounded)):
                for held in runs:
                    held |= stage.run(held, weights)
                    for value in held.keys() - live:
                        del held[value]
        return list(zip(self._exact, self._rounded, strict=True))


def _type_of(content: Any) -> ir.TypeProtocol:
    if isinstance(content, list):
        return ir.SequenceType(_type_of(content[0] if content else np.zeros(0, np.float32)))
    is_text = content.dtype.kind in "OUS"
    return ir.TensorType(ir.DataType.STRING if is_text else ir.DataType.from_numpy(content.dtype))


def _error_of(name: str) -> str:
    return f"{name}/zoo:error"


def _open_to_errors(graph: ir.Graph, names: set[str]) -> dict[str, Any]:
    """Adds an input to each of these values, and gives the inputs that change nothing."""
    calm = {}
    for node in list(graph):
        if node.outputs and (name := (value := node.outputs[0]).name) in names:
            error = ir.val(_error_of(str(name)), ir.DataType.FLOAT)
            graph.inputs.append(error)
            total = ir.node("Add", [None, error])
            value.replace_all_uses_with(total.outputs[0], replace_graph_outputs=True)
            total.replace_input_with(0, value)
            value.name, total.outputs[0].name = f"{name}/zoo:exact", name
            graph.insert_after(node, total)
            calm[str(error.name)] = np.zeros((), np.float32)
    return calm
