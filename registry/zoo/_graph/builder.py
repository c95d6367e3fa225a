"""Making graphs: nodes as expressions, models of nodes, and names that do not clash."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnx.parser
import onnx_ir as ir
from onnx_ir.tape import Tape

from zoo._graph.queries import graphs_under, operands, subgraphs_of, values_of

_USUAL_IR_VERSION = 8
_DOMAIN = re.compile(r"=\s*([a-z][\w.]*)\.\w+\s*[<(]")


class Builder:
    """Records nodes, as in `op.Add(x, op.constant(1.0))`, and names each after its scope.

    onnxscript has a richer builder, but importing it costs more than a whole conversion.
    """

    def __init__(self, scope: str = "") -> None:
        self._tape = Tape()
        self._scopes = [scope] if scope else []
        self._included: list[ir.Node] = []
        self._uses: Counter[str] = Counter()

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        """A standard operator with one output. Keyword arguments are its attributes."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._single, op_type)

    def node(
        self, op_type: str, *inputs: ir.Value | None, outputs: int = 1, **attributes: Any
    ) -> Sequence[ir.Value]:
        """Any operator, such as `Split` or `com.microsoft.Gelu`. None is no attribute."""
        domain, _, op_type = op_type.rpartition(".")
        name = self.unique_name(op_type)
        given = {key: value for key, value in attributes.items() if value is not None}
        values = self._tape.op_multi_out(
            op_type, inputs, given, num_outputs=outputs, domain=domain, name=name
        )
        for index, value in enumerate(values):
            value.name = f"{name}:{index}"
        return values

    def constant(self, value: npt.ArrayLike, dtype: ir.DataType | None = None) -> ir.Value:
        """A Constant node. Without `dtype`, floats are float32 and integers int64."""
        array = np.asarray(value, dtype.numpy() if dtype is not None else None)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        return self._single("Constant", value=ir.tensor(array))

    def initializer(self, tensor: ir.TensorProtocol, name: str | None = None) -> ir.Value:
        """A weight, by its tensor's name or else by `name`. An `ir.LazyTensor` stays unread."""
        return self._tape.initializer(tensor, name)

    def include(self, nodes: Sequence[ir.Node]) -> None:
        """Record nodes that were made elsewhere, and belong to no graph."""
        self._included += nodes

    @property
    def nodes(self) -> list[ir.Node]:
        """The included nodes, then those that were built here."""
        return [*self._included, *self._tape.nodes]

    @property
    def initializers(self) -> Sequence[ir.Value]:
        return self._tape.initializers

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    def unique_name(self, stem: str) -> str:
        name = "/".join([*self._scopes, stem])
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def _single(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.node(op_type, *inputs, **attributes)[0]


def build_model(
    nodes: Iterable[ir.Node],
    inputs: Sequence[ir.Value],
    outputs: Sequence[ir.Value],
    *,
    opsets: Mapping[str, int],
    initializers: Sequence[ir.Value] = (),
    name: str = "model",
    ir_version: int = _USUAL_IR_VERSION,
) -> ir.Model:
    """A model of nodes that belong to no graph yet. `opsets` has "" for the standard operators."""
    graph = ir.Graph(
        inputs,
        outputs,
        nodes=nodes,
        initializers=initializers,
        opset_imports=dict(opsets),
        name=name,
    )
    return ir.Model(graph, ir_version=ir_version, producer_name="zoo")


def isolate(
    node: ir.Node,
    inputs: Sequence[ir.Value | None],
    outputs: Sequence[str],
    opset: int,
    *,
    ir_version: int = 10,
) -> ir.Model:
    """A model of one copy of the node, on new values, for a runtime or a converter to work on.

    An input with a `const_value` becomes an initializer. An output called "" is left out.
    """
    twin = ir.Node(
        node.domain,
        node.op_type,
        inputs,
        node.attributes.values(),
        outputs=[ir.Value(name=name) for name in outputs],
        name=node.name,
    )
    given = list(dict.fromkeys(operands(twin)))
    return build_model(
        [twin],
        [value for value in given if value.const_value is None],
        [value for value in twin.outputs if value.name],
        opsets={"": opset} | ({node.domain: 1} if node.domain else {}),
        initializers=[value for value in given if value.const_value is not None],
        name=node.op_type,
        ir_version=ir_version,
    )


def parse_model(text: str, opset: int = 13, /, **weights: npt.NDArray[Any]) -> onnx.ModelProto:
    """From ONNX's text syntax. A text without a header gets one; every runtime knows opset 13."""
    if not text.lstrip().startswith("<"):
        standard = onnx.helper.make_opsetid("", opset)
        version = max(_USUAL_IR_VERSION, onnx.helper.find_min_ir_version_for([standard]))
        others = "".join(f', "{domain}": 1' for domain in sorted(set(_DOMAIN.findall(text))))
        text = f'<ir_version: {version}, opset_import: ["": {opset}{others}]>\n{text}'
    model = onnx.parser.parse_model(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(w, n) for n, w in weights.items())
    return model


class Names:
    """Names for new nodes and values that nothing else in a graph has."""

    def __init__(self, root: ir.Graph) -> None:
        graphs = graphs_under(root)
        self._taken = {each.name for graph in graphs for each in (*graph, *values_of(graph))}
        self._clashes: Counter[str] = Counter()

    def claim(self, stem: str) -> str:
        """`stem`, with a number if it is taken. It is taken from now on."""
        name = stem
        while name in self._taken:
            self._clashes[stem] += 1
            name = f"{stem}_{self._clashes[stem] + 1}"
        self._taken.add(name)
        return name

    def adopt(self, node: ir.Node, prefix: str = "") -> None:
        """Rename a new node and all that it defines. An output that it leaves out stays unnamed."""
        node.name = self.claim(prefix + (node.name or node.op_type))
        self._rename(list(node.outputs), prefix)
        for graph in subgraphs_of(node):
            self._rename([value for value in values_of(graph) if not value.producer()], prefix)
            for inner in graph:
                self.adopt(inner, prefix)

    def _rename(self, values: list[ir.Value], prefix: str) -> None:
        for value in values:
            if value.name:
                value.name = self.claim(prefix + value.name)
