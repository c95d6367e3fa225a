"""ONNX's evaluator with our operators, errors that name the node, and memory that is given back."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx.reference import ReferenceEvaluator

from zoo.plugin import ZooError
from zoo_plugins.backends.reference import (
    arithmetic,
    control_flow,
    convolution,
    ml,
    normalization,
    pooling,
    recurrent,
    resizing,
    tensors,
)

_FAMILIES = (
    arithmetic,
    control_flow,
    convolution,
    ml,
    normalization,
    pooling,
    recurrent,
    resizing,
    tensors,
)
_OPERATORS = [operator for family in _FAMILIES for operator in family.OPERATORS]


class Evaluator(ReferenceEvaluator):
    """Subgraphs and the bodies of standard functions are evaluated by this class as well."""

    def __init__(self, proto: Any, **options: Any) -> None:
        try:
            super().__init__(proto, **{**options, "new_ops": _OPERATORS})
        except ZooError:
            raise
        except Exception as error:
            raise ZooError(_cause(error)) from error
        self._last_reader = {
            name: index for index, node in enumerate(self.nodes_) for name in _names_read(node)
        }

    def run(  # type: ignore[override]
        self,
        output_names: Sequence[str] | None,
        feed_inputs: Mapping[str, Any],
        attributes: dict[str, Any] | None = None,
    ) -> list[Any]:
        wanted = output_names or self.output_names
        kept = {"", *wanted}
        values = {"": None, **self.rt_inits_, **feed_inputs}
        for index, step in enumerate(self.rt_nodes_):
            node = step.onnx_node
            extras: dict[str, Any] = {"context": values} if step.need_context() else {}
            if step.has_linked_attribute and attributes:
                extras["linked_attributes"] = attributes
            try:
                results = step.run(*_arguments(node, values), **extras)
            except Exception as error:
                place = f"{node.op_type} node {node.name!r}" if node.name else node.op_type
                raise ZooError(f"{place}: {_cause(error)}") from error
            values.update(pair for pair in zip(node.output, results, strict=False) if pair[0])
            for name in (*node.input, *node.output):
                if name not in kept and self._last_reader.get(name, index) == index:
                    values.pop(name, None)
        if missing := [name for name in wanted if name not in values]:
            raise ZooError(f"nothing computes the output {', '.join(missing)}")
        return [values[name] for name in wanted]


def _arguments(node: onnx.NodeProto, values: Mapping[str, Any]) -> list[Any]:
    if missing := [name for name in node.input if name not in values]:
        raise ZooError(f"nothing computes its input {', '.join(missing)}")
    return [values[name] for name in node.input]


def _names_read(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        yield from (output.name for output in attribute.g.output)
        for inner in attribute.g.node:
            yield from _names_read(inner)


def _cause(error: BaseException) -> str:
    """The evaluator wraps errors in dumps of its own state, and the innermost says the most."""
    while error.__cause__ is not None and not isinstance(error, ZooError):
        error = error.__cause__
    return str(error).partition("\n")[0] or type(error).__name__
