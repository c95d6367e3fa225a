"""Deciding where each node runs, and which results the shapes of the inputs alone decide.

A node runs on the host only if it computes from shapes and constants, and a kernel needs its
result there. So shape arithmetic never waits for the device. Whatever crosses is a step of its own.
"""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

from zoo_plugins.backends.torch_runtime.graph import Graph, Node, Value, bodies_of
from zoo_plugins.backends.torch_runtime.tensors import HOST, Tensor, view_key

_MEASURES = ("Shape", "Size")
NOTHING = 0
"""The slot of an input that is left out. It always holds None."""


@dataclass(frozen=True)
class Step:
    call: Callable[..., Any]
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    node: Node
    """The node that it runs, or fetches an input for."""
    fixed: bool
    """Whether inputs of the same shapes always give the same result."""
    on_device: bool = False
    gives_tuple: bool = False


@dataclass
class Schedule:
    slots: list[Any] = field(default_factory=lambda: [None])
    """Each constant where it is needed, and None for all that a run fills in."""
    steps: list[Step] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    outputs: list[int] = field(default_factory=list)
    replayable: bool = True
    """Whether the steps that are not fixed are all work on the device, with fixed shapes."""


def schedule(graph: Graph, device: Any, compile_body: Callable[[Graph], Any]) -> Schedule:
    scheduler = _Scheduler(device)
    plan = scheduler.plan
    plan.inputs = [scheduler.define(value, on_host=False) for value in graph.inputs]
    on_host = _host_nodes(graph)
    for node in graph.nodes:
        bodies = {name: compile_body(body) for name, body in bodies_of(node)}
        scheduler.add(node, node in on_host, bodies)
    plan.outputs = [scheduler.fetch(value, on_host=False) for value in graph.outputs]
    return plan


def _host_nodes(graph: Graph) -> set[Node]:
    from_shapes: set[Value] = set()
    for node in graph.nodes:
        operands = (v for v in node.inputs if v is not None and v.constant is None)
        if node.op in _MEASURES or (not node.kernel.dynamic and from_shapes.issuperset(operands)):
            from_shapes.update(node.outputs)
    wanted: set[Value] = set()
    chosen = set()
    for node in reversed(graph.nodes):
        if node.op in _MEASURES:
            chosen.add(node)
        elif node.outputs[0] in from_shapes and not wanted.isdisjoint(node.outputs):
            chosen.add(node)
            wanted.update(node.inputs)
        else:
            wanted.update(v for i, v in enumerate(node.inputs) if i in node.kernel.readers)
    return chosen


class _Scheduler:
    def __init__(self, device: Any) -> None:
        self.plan = Schedule()
        self._device = device
        self._homes: dict[Value, tuple[int, bool]] = {}
        self._makers: dict[Value, Node] = {}
        self._copies: dict[Hashable, int] = {}
        self._fixed = {NOTHING}
        self._unsteady: set[int] = set()
        """The slots whose shapes depend on the values of the inputs."""

    def define(self, value: Value, *, on_host: bool) -> int:
        self._homes[value] = (slot := self._new_slot(), on_host)
        return slot

    def add(self, node: Node, on_host: bool, bodies: Mapping[str, Any]) -> None:
        readers, is_measure = node.kernel.readers, node.op in _MEASURES
        inputs = []
        for index, value in enumerate(node.inputs):
            if value is None:
                inputs.append(NOTHING)
            elif index in readers:
                inputs.append(self._read(value, readers[index], node))
            elif value in self._homes and (is_measure or (node.op, index) == ("Range", 3)):
                inputs.append(self._homes[value][0])  # Its values are not read.
            else:
                inputs.append(self.fetch(value, on_host=on_host))
        is_steady = (
            not node.kernel.dynamic
            and self._unsteady.isdisjoint(inputs)
            and self._fixed.issuperset(s for i, s in enumerate(inputs) if i in readers)
        )
        fixed = is_steady and (is_measure or self._fixed.issuperset(inputs))
        outputs = tuple(self.define(value, on_host=on_host) for value in node.outputs)
        self._makers.update(dict.fromkeys(node.outputs, node))
        if fixed:
            self._fixed.update(outputs)
        elif not is_steady:
            self._unsteady.update(outputs)
            self.plan.replayable = False
        call = node.bound(HOST if on_host else self._device, **bodies)
        gives_tuple = node.kernel.outputs != 1
        step = Step(call, tuple(inputs), outputs, node, fixed, not on_host, gives_tuple)
        self.plan.steps.append(step)

    def fetch(self, value: Value, *, on_host: bool) -> int:
        """The slot that has the value on that side."""
        device = HOST if on_host else self._device
        if (x := value.constant) is not None:
            return self._constant((view_key(x), on_host), lambda: x.to(device))
        slot, is_on_host = self._homes[value]
        if is_on_host == on_host:
            return slot

        def upload(x: Tensor) -> Tensor:
            # CUDA has taken its copy of pageable memory by the time that this returns.
            return x.to(device, non_blocking=True)

        assert not on_host, "a node on the host takes only what the host has"
        return self._derived((value, on_host), upload, slot, self._makers[value])

    def _read(self, value: Value, reader: Callable[[Tensor], Any], user: Node) -> int:
        if value.constant is None:
            return self._derived((value, reader), reader, self._homes[value][0], user)
        try:
            return self._constant((value, reader), lambda: reader(value.constant))
        except RuntimeError as error:
            raise user.failure(error) from error

    def _constant(self, key: Hashable, make: Callable[[], Any]) -> int:
        if key not in self._copies:
            self._copies[key] = slot = self._new_slot(make())
            self._fixed.add(slot)
        return self._copies[key]

    def _derived(self, key: Hashable, call: Callable[..., Any], source: int, node: Node) -> int:
        if key not in self._copies:
            self._copies[key] = slot = self._new_slot()
            if fixed := source in self._fixed:
                self._fixed.add(slot)
            else:
                self._unsteady.add(slot)
                self.plan.replayable = False
            self.plan.steps.append(Step(call, (source,), (slot,), node, fixed))
        return self._copies[key]

    def _new_slot(self, content: Any = None) -> int:
        self.plan.slots.append(content)
        return len(self.plan.slots) - 1
