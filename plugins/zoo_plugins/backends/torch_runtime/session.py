"""A loaded graph: arrays in, arrays out, and less work each time that a shape comes back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from zoo.plugin import ZooError, load_graph, note
from zoo_plugins.backends.torch_runtime.devices import Device, Recording
from zoo_plugins.backends.torch_runtime.feeding import Feeder
from zoo_plugins.backends.torch_runtime.fusing import optimize
from zoo_plugins.backends.torch_runtime.program import Program, Runner
from zoo_plugins.backends.torch_runtime.reading import read_graph
from zoo_plugins.backends.torch_runtime.repeats import Repeats
from zoo_plugins.backends.torch_runtime.settings import exact_inference
from zoo_plugins.backends.torch_runtime.tensors import Tensor


@dataclass
class _Prepared:
    """What is kept for one set of input shapes."""

    run: Runner
    """It holds the fixed values, which a recording reads too."""
    recording: Recording | None = None
    buffers: list[Tensor] = field(default_factory=list)
    """Where the recording reads its inputs."""


class TorchSession:
    """A shape's first call runs everything, its second keeps what the shapes alone decide, and
    its third is recorded, where the device can. Later ones replay that recording."""

    def __init__(self, path: Path, device: Device, threads: int = 0, replay: bool = True) -> None:
        self._device, self._threads = device, threads
        model = load_graph(path.absolute())
        with self._turn():
            graph = read_graph(model)
            optimize(graph)
            self._feeder = Feeder(model.graph, graph)
            self.module: Any = Program(graph, device.target)
        self._names = [value.name or "" for value in model.graph.outputs]
        self._records = replay and device.records and self.module.replayable
        self._repeats: Repeats[_Prepared] = Repeats()
        self.replays = 0
        """How many calls a recording has answered."""

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        values = self._feeder.tensors(inputs)
        with self._turn():
            if self.module is None:
                raise ZooError("the session is closed")
            results = self._compute(values)
            arrays = iter(self._device.download([x for each in results for x in _tensors(each)]))
        outputs = [_rebuilt(each, arrays) for each in results]
        return dict(zip(self._names, outputs, strict=True))

    def placement(self) -> dict[str, str]:
        """Where the results of each node were. Shape arithmetic and constants are left out."""
        own = {self._device.target.type: self._device.name}
        return {name: own.get(kind, kind) for name, kind in self.module.devices()}

    def device_memory(self) -> int | None:
        return self._device.peak_memory()

    def close(self) -> None:
        with self._turn():
            self._repeats.clear()
            self.module = None

    @contextmanager
    def _turn(self) -> Iterator[None]:
        on_gpu = self._device.target.type == "cuda"
        try:
            with exact_inference(on_gpu, self._threads), self._device.selected():
                yield
        except RuntimeError as error:  # The device's own errors, which no node can be blamed for.
            raise ZooError(f"torch failed on {self._device.name}: {error}") from error

    def _compute(self, values: list[Any]) -> list[Any]:
        if self._feeder.only_tensors:
            shapes = tuple((x.shape, x.dtype) for x in values)
            if (prepared := self._repeats.get(shapes)) is not None:
                return self._repeat(prepared, values)
            if self._repeats.deserves_entry(shapes):
                results, runner = self.module.specialize(self._uploaded(values))
                self._repeats.put(shapes, _Prepared(runner))
                return list(results)
        return list(self.module(self._uploaded(values)))

    def _repeat(self, prepared: _Prepared, values: list[Tensor]) -> list[Any]:
        if prepared.recording is None and self._records:
            self._record(prepared, values)
        if prepared.recording is None:
            return prepared.run(self._uploaded(values))
        for value, buffer in zip(values, prepared.buffers, strict=True):
            self._device.upload(value, buffer)
        replay, results = prepared.recording
        replay()
        self.replays += 1
        return results

    def _record(self, prepared: _Prepared, values: list[Tensor]) -> None:
        target = self._device.target
        buffers = [self._device.upload(x, torch.empty_like(x, device=target)) for x in values]
        try:
            # Packed as part of the recording, each result is then fetched by one plain copy.
            prepared.recording = self._device.record(
                lambda: [x.contiguous() for x in prepared.run(buffers)]
            )
        except (RuntimeError, ZooError) as error:
            self._records = False
            note(f"the graph runs without replay, since recording it failed: {error}")
        else:
            prepared.buffers = buffers

    def _uploaded(self, values: Sequence[Any]) -> list[Any]:
        return [_rebuilt(each, map(self._device.upload, _tensors(each))) for each in values]


def _tensors(value: Any) -> list[Tensor]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _rebuilt(like: Any, items: Iterator[Any]) -> Any:
    """A tensor, a sequence or an empty optional as `like` is, from the next of `items`."""
    if isinstance(like, list):
        return [next(items) for _ in like]
    return None if like is None else next(items)
