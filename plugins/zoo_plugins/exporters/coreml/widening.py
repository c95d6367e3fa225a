"""The nodes that stay in float32 in a float16 program."""

from collections.abc import Iterator

import onnx_ir as ir

_UNDER_THE_ROOT = frozenset({"Add", "Sqrt", "Reciprocal", "Max", "Clip", "Expand", "Cast"})
_ARITHMETIC = "Abs Add Cast Ceil Div Floor Log MatMul Max Min Mul Sub"
_FROM_A_POSITION = frozenset(f"{_ARITHMETIC} Concat Expand Reshape Transpose Unsqueeze".split())


def wide_nodes(graph: ir.Graph) -> set[ir.Node]:
    """Sums of squares overflow from 256 on, and angles and indices need their fractions."""
    wide: set[ir.Node] = set()
    for node in graph:
        if node.op_type in ("ReduceL2", "ReduceSumSquare"):
            wide.update(_up_to_the_division(node))
        elif node.op_type in ("ReduceMean", "ReduceSum"):
            wide.update(
                each
                for square in node.predecessors()
                if _is_square(square)
                for each in (square, *_up_to_the_division(node))
            )
        elif node.op_type in ("Sin", "Cos") or _gives_an_index(node):
            waiting = [node]
            while waiting:
                wide.add(current := waiting.pop())
                before = (
                    current.predecessors() if current is node or current.op_type != "Cast" else ()
                )
                waiting += [n for n in before if n.op_type in _FROM_A_POSITION and n not in wide]
    return wide


def _gives_an_index(node: ir.Node) -> bool:
    return node.op_type == "Cast" and ir.DataType(node.attributes["to"].as_int()).is_integer()


def _is_square(node: ir.Node) -> bool:
    return node.op_type == "Pow" or (node.op_type == "Mul" and node.inputs[0] is node.inputs[1])


def _up_to_the_division(node: ir.Node) -> Iterator[ir.Node]:
    yield node
    while len(after := node.successors()) == 1 and after[0].op_type in _UNDER_THE_ROOT:
        yield (node := after[0])
    yield from (each for each in node.successors() if each.op_type in ("Div", "Mul"))
