"""The graph between the file and the program: nodes with their kernels, and plain attributes."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from zoo.plugin import ZooError
from zoo_plugins.backends.torch_runtime.kernels import KERNELS
from zoo_plugins.backends.torch_runtime.kernels.table import Kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor


@dataclass(eq=False)
class Value:
    constant: Tensor = None
    """On the host, if it is known at load."""
    empty: Tensor = None
    """For a body's output with a declared type: a stack of none of it."""

    @property
    def number(self) -> Any:
        """A constant that changes no shape by broadcasting, as a number. Otherwise None."""
        return (
            self.constant.item() if self.constant is not None and not self.constant.ndim else None
        )


@dataclass(eq=False)
class Node:
    op: str
    kernel: Kernel
    inputs: list[Any]
    """Values, and None for each that is left out."""
    outputs: list[Value]
    attributes: dict[str, Any] = field(default_factory=dict)
    opset: int = 0
    names: tuple[str, ...] = ()
    """The nodes of the file whose work it does."""

    def bound(self, device: Any, **attributes: Any) -> Callable[..., Any]:
        """The kernel as a function of the inputs alone."""
        keywords = self.kernel.bind(
            self.attributes | attributes,
            opset=self.opset,
            output_count=len(self.outputs),
            device=device,
        )
        return partial(self.kernel.function, **keywords) if keywords else self.kernel.function

    def failure(self, error: Exception) -> ZooError:
        name = f" {self.names[0]!r}" if self.names and self.names[0] else ""
        return ZooError(f"{self.op} node{name}: {error}")


def standard(op: str, inputs: Sequence[Any], output: Value, **attributes: Any) -> Node:
    return Node(op, KERNELS[op], list(inputs), [output], attributes)


@dataclass(eq=False)
class Graph:
    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    outer_count: int = 0
    """In a body, how many of the last inputs come from the enclosing graphs."""


def bodies_of(node: Node) -> Iterator[tuple[str, Graph]]:
    return ((name, value) for name, value in node.attributes.items() if isinstance(value, Graph))


class Links:
    """Who makes and who uses each value, at the time when this was built."""

    def __init__(self, graph: Graph) -> None:
        self._makers = {value: node for node in graph.nodes for value in node.outputs}
        self._users: dict[Value, list[Node | None]] = defaultdict(list)
        for node in graph.nodes:
            for value in node.inputs:
                self._users[value].append(node)
        for value in graph.outputs:
            self._users[value].append(None)

    def maker(self, value: Value, *ops: str) -> Node | None:
        node = self._makers.get(value)
        return node if node is not None and node.op in ops else None

    def private_maker(self, value: Value, *ops: str) -> Node | None:
        """The maker of a value that has one use only, and so can be fused away."""
        return self.maker(value, *ops) if len(self._users[value]) == 1 else None

    def users(self, value: Value) -> list[Node]:
        return [node for node in self._users[value] if node is not None]
