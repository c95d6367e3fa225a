"""One pass over the nodes, for inputs of given shapes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from zoo.graph import build_model
from zoo.plugin import Graph, TensorInfo, ZooError
from zoo_importers.mxnet.checks import UNSUPPORTED_HINT
from zoo_importers.mxnet.dimensions import Dimensions, Misfit
from zoo_importers.mxnet.network import OPSET, Network
from zoo_importers.mxnet.operators import OPERATORS
from zoo_importers.mxnet.operators.table import Unsupported, computed_type
from zoo_importers.mxnet.params import Stored
from zoo_importers.mxnet.symbol import Node, Output, Symbol


@dataclass(frozen=True)
class Checkpoint:
    symbol: Symbol
    attributes: Mapping[Node, Mapping[str, Any]]
    weights: Mapping[str, Stored]
    params_file: str


class Translation:
    def __init__(self, checkpoint: Checkpoint, inputs: Sequence[TensorInfo]) -> None:
        self._checkpoint = checkpoint
        self.declared = inputs
        free = (dim for info in inputs for dim in info.shape or () if isinstance(dim, str))
        self.op = Network(Dimensions(free))
        self.made: dict[Node, Sequence[ir.Value]] = {}
        """What each node gave, as far as the pass has come."""
        self._variables: dict[str, ir.Value] = {}
        self._inputs = {info.name: _graph_input(info) for info in inputs}

    def run(self) -> None:
        """Raises `Misfit` where the shapes do not suit a node."""
        for node in self._checkpoint.symbol.nodes:
            self.made[node] = [self._variable(node.name)] if node.is_variable else self._call(node)

    def graph(self) -> Graph:
        op, outputs = self.op, []
        taken = {*self._inputs, *self._variables}
        for head in self._checkpoint.symbol.heads:
            value = self._value(head)
            dims = [
                d if isinstance(d, int) or op.dimensions.is_root(d) else None
                for d in op.dims(value)
            ]
            producer = value.producer()
            if producer is None or producer.op_type == "Constant" or value in outputs:
                value = op.Identity(value)
            name = head.name(len(self.made[head.node]))
            while name in taken:
                name += "_"
            taken.add(name)
            value.name = name
            outputs.append(op.shaped(value, dims))
        # The names of the sizes on the way mean nothing outside this pass.
        for value in {value for node in op.nodes for value in node.outputs} - set(outputs):
            value.shape = value.type = value.const_value = None
        model = build_model(
            op.nodes,
            list(self._inputs.values()),
            outputs,
            opsets={"": OPSET},
            initializers=op.initializers,
            name="mxnet",
        )
        RemoveUnusedNodesPass()(model)
        return Graph(model=model, dims=op.dimensions.ranges(), values=op.values)

    def _variable(self, name: str) -> ir.Value:
        if name not in self._variables:
            if (value := self._inputs.get(name)) is not None:
                is_float = value.dtype is not None and value.dtype.is_floating_point()
                value = self.op.cast(value, ir.DataType.FLOAT) if is_float else value
            else:
                stored = self._checkpoint.weights[name]
                dtype = computed_type(stored.dtype.name)
                value = self.op.weight(name, stored.shape, dtype, stored.read)
            self._variables[name] = value
        return self._variables[name]

    def _call(self, node: Node) -> Sequence[ir.Value]:
        inputs = [self._value(source) for source in node.inputs]
        attributes = self._checkpoint.attributes[node]
        try:
            with self.op.scope(node.name):
                result = OPERATORS[node.op].convert(self.op, *inputs, **attributes)
        except Unsupported as error:
            raise self._refusal(node, f"{error} is not supported", UNSUPPORTED_HINT) from None
        except (TypeError, ValueError, ArithmeticError) as error:
            problem = f"its {len(inputs)} inputs and its attributes do not go together ({error})"
            raise self._refusal(node, problem, "check that MXNet itself loads this file") from None
        except IndexError:
            raise Misfit("an input has too few axes") from None
        return [result] if isinstance(result, ir.Value) else result

    def _value(self, source: Output) -> ir.Value:
        values = self.made[source.node]
        if source.position >= len(values):
            problem = f"its output number {source.position} is not supported"
            raise self._refusal(source.node, problem, UNSUPPORTED_HINT)
        return values[source.position]

    def _refusal(self, node: Node, problem: str, hint: str) -> ZooError:
        return ZooError(f"{node.op} {node.name} in {self._checkpoint.symbol.file}: {problem}", hint)


def _graph_input(info: TensorInfo) -> ir.Value:
    dtype = ir.DataType.from_numpy(np.dtype(info.dtype))
    return ir.Value(name=info.name, type=ir.TensorType(dtype), shape=ir.Shape(info.shape or ()))
