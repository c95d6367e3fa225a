"""GELU and SiLU, however an exporter ordered their arithmetic, and operands that are constant."""

import math
from dataclasses import dataclass, field

import torch

from zoo_plugins.backends.torch_runtime.graph import Links, Node, Value, standard
from zoo_plugins.backends.torch_runtime.kernels.table import Kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor

_DEEPEST = 8
_TANH_SLOPE = math.sqrt(2 / math.pi)
# What each curve is given, as the coefficient of each power of x.
_GELUS = {
    "Erf": ("none", {1: math.sqrt(0.5)}),
    "Tanh": ("tanh", {1: _TANH_SLOPE, 3: _TANH_SLOPE * 0.044715}),
}

Polynomial = dict[int, float]


@dataclass
class _Match:
    """The nodes that a formula has taken in, and how exact its constants can be."""

    links: Links
    nodes: list[Node] = field(default_factory=list)
    tolerance: float = 1e-6

    def number(self, value: Value) -> float | None:
        if (number := value.number) is None or not value.constant.is_floating_point():
            return None
        self.tolerance = max(self.tolerance, 2 * torch.finfo(value.constant.dtype).eps)
        return float(number)

    def factors(self, node: Node, depth: int = 2) -> tuple[float, list[Value]]:
        """A product as its constant and its other factors."""
        self.nodes.append(node)
        constant, others = 1.0, []
        for value in node.inputs:
            if (number := self.number(value)) is not None:
                constant *= number
            elif depth and (inner := self.links.private_maker(value, "Mul")):
                part, rest = self.factors(inner, depth - 1)
                constant *= part
                others += rest
            else:
                others.append(value)
        return constant, others

    def polynomial(self, value: Value, x: Value, depth: int = _DEEPEST) -> Polynomial | None:
        if value is x:
            return {1: 1.0}
        if (number := self.number(value)) is not None:
            return {0: number}
        if not depth or (node := self.links.maker(value, "Add", "Mul", "Div", "Pow")) is None:
            return None
        self.nodes.append(node)
        a, b = (self.polynomial(operand, x, depth - 1) for operand in node.inputs)
        return None if a is None or b is None else _combined(node.op, a, b)

    def equals(self, found: Polynomial | None, wanted: Polynomial) -> bool:
        if found is None or found.keys() != wanted.keys():
            return False
        return all(math.isclose(found[n], wanted[n], rel_tol=self.tolerance) for n in wanted)


def _combined(op: str, a: Polynomial, b: Polynomial) -> Polynomial | None:
    if op == "Add":
        return {n: a.get(n, 0) + b.get(n, 0) for n in a | b}
    if op == "Div":
        return {n: c / b[0] for n, c in a.items()} if b.keys() == {0} and b[0] else None
    if op == "Pow":
        return {3: 1.0} if a == {1: 1} and b == {0: 3} else None
    product: Polynomial = {}
    for n, c in a.items():
        for m, d in b.items():
            product[n + m] = product.get(n + m, 0) + c * d
    return product


def fuse_formula(node: Node, links: Links) -> list[Node] | None:
    if node.op != "Mul":
        return None
    match = _Match(links)
    constant, factors = match.factors(node)
    if len(factors) != 2:
        return None
    for x, gate in (factors, factors[::-1]):
        fused = None
        if constant == 1 and (sigmoid := links.private_maker(gate, "Sigmoid")):
            if sigmoid.inputs[0] is x:
                match.nodes.append(sigmoid)
                fused = standard("Swish", [x], node.outputs[0])
        elif constant == 0.5 and (kind := _gelu_kind(match, x, gate)):
            fused = standard("Gelu", [x], node.outputs[0], approximate=kind)
        if fused is not None:
            fused.names = tuple(name for each in match.nodes for name in each.names)
            return [fused]
    return None


def _gelu_kind(match: _Match, x: Value, gate: Value) -> str | None:
    """Which GELU has `gate` as its `1 + curve(...)`."""
    if (add := match.links.private_maker(gate, "Add")) is None:
        return None
    for one, curved in (add.inputs, add.inputs[::-1]):
        if one.number == 1 and (curve := match.links.private_maker(curved, *_GELUS)):
            kind, argument = _GELUS[curve.op]
            if match.equals(match.polynomial(curve.inputs[0], x), argument):
                match.nodes += [add, curve]
                return kind
    return None


def _select(x: Tensor, *, axis: int, index: int) -> Tensor:
    return x.select(axis, index)


def _raised(x: Tensor, *, exponent: float) -> Tensor:
    return x.pow(exponent).to(x.dtype)


_SELECT, _RAISED = Kernel(_select), Kernel(_raised)


def use_constant_operand(node: Node, links: Links) -> list[Node] | None:
    """One index gives a view, and a square is a product."""
    if node.op not in ("Gather", "Pow") or (number := node.inputs[1].number) is None:
        return None
    if node.op == "Gather":
        kernel, attributes = _SELECT, {"axis": node.attributes.get("axis", 0), "index": number}
    elif number in (2, 3):
        kernel, attributes = _RAISED, {"exponent": int(number)}
    else:
        return None
    return [Node(node.op, kernel, node.inputs[:1], node.outputs, attributes, names=node.names)]
