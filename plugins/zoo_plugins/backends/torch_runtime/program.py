"""A graph as a torch module: its steps in order, each value freed after its last use."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from zoo_plugins.backends.torch_runtime.graph import Graph
from zoo_plugins.backends.torch_runtime.scheduling import Step, schedule
from zoo_plugins.backends.torch_runtime.tensors import Tensor

Runner = Callable[[Sequence[Any]], list[Any]]
# Each step, with the slots that nothing needs after it.
Listing = list[tuple[Step, tuple[int, ...]]]


class Program(torch.nn.Module):  # type: ignore[misc]
    """Takes and gives values on the device, in the graph's order. Takes the graph's constants."""

    def __init__(self, graph: Graph, device: Any) -> None:
        super().__init__()
        self._bodies: list[Program] = []
        self._device = device
        self._plan = plan = schedule(graph, device, self._compile_body)
        self.outer_count = graph.outer_count
        self.replayable = plan.replayable
        self._empties = [value.empty for value in graph.outputs]
        self._devices: dict[str, str] = {}
        self._unseen = {id(step) for step in plan.steps if step.on_device}

        varying = [step for step in plan.steps if not step.fixed]
        needed = {slot for step in varying for slot in step.inputs} | set(plan.outputs)
        self._settled = needed & {s for step in plan.steps if step.fixed for s in step.outputs}
        self._whole = _with_lifetimes(plan.steps, plan.outputs)
        self._settling = _with_lifetimes(plan.steps, {*plan.outputs, *self._settled})
        self._varying = _with_lifetimes(varying, plan.outputs)
        for node in graph.nodes:
            # The steps have their constants in slots. A second copy would stay on the host.
            node.inputs, node.attributes = [], {}

    def forward(self, inputs: Sequence[Any]) -> list[Any]:
        return self._run(self._whole, self._plan.slots, inputs)

    def specialize(self, inputs: Sequence[Any]) -> tuple[list[Any], Runner]:
        """The outputs, and a runner for inputs of these shapes that skips all the fixed steps."""
        slots = self._execute(self._settling, self._plan.slots, inputs)
        start = [slots[i] if i in self._settled else x for i, x in enumerate(self._plan.slots)]
        return [slots[i] for i in self._plan.outputs], partial(self._run, self._varying, start)

    def no_rows(self, output: int) -> Tensor:
        if (empty := self._empties[output]) is None:
            raise ValueError("its body never ran, and does not declare the type of its outputs")
        return empty.to(self._device)

    def devices(self) -> Iterator[tuple[str, str]]:
        """Each node that has run on the data, with the kind of device that its results were on."""
        yield from self._devices.items()
        for body in self._bodies:
            yield from body.devices()

    def _compile_body(self, body: Graph) -> "Program":
        self._bodies.append(Program(body, self._device))
        return self._bodies[-1]

    def _run(self, listing: Listing, start: list[Any], inputs: Sequence[Any]) -> list[Any]:
        slots = self._execute(listing, start, inputs)
        return [slots[index] for index in self._plan.outputs]

    def _execute(self, listing: Listing, start: list[Any], inputs: Sequence[Any]) -> list[Any]:
        slots, unseen = start.copy(), self._unseen
        for index, value in zip(self._plan.inputs, inputs, strict=True):
            slots[index] = value
        for step, spent in listing:
            try:
                results = step.call(*[slots[index] for index in step.inputs])
            except Exception as error:
                raise step.node.failure(error) from error
            if step.gives_tuple:
                for index, value in zip(step.outputs, results, strict=False):
                    slots[index] = value
            else:
                slots[step.outputs[0]] = results
            if unseen and id(step) in unseen:
                self._observe(step, slots)
            for index in spent:
                slots[index] = None
        return slots

    def _observe(self, step: Step, slots: list[Any]) -> None:
        self._unseen.discard(id(step))
        own = self._device.type
        kinds = {slots[i].device.type for i in step.outputs if torch.is_tensor(slots[i])} - {own}
        for name in step.node.names:
            if kinds or name not in self._devices:
                self._devices[name] = min(kinds, default=own)


def _with_lifetimes(steps: Sequence[Step], kept: Collection[int]) -> Listing:
    later, listing = set(kept), []
    for step in reversed(steps):
        spent = {*step.inputs, *step.outputs} - later
        listing.append((step, tuple(spent)))
        later |= spent
    return listing[::-1]
