"""All that differs between the CPU and a GPU: moving values, and recording a run."""

import gc
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Protocol

import numpy as np
import torch

from zoo_plugins.backends.torch_runtime.tensors import HOST, Tensor, to_array

Recording = tuple[Callable[[], None], list[Tensor]]
"""What does the recorded work again, and the tensors that it writes its results to."""

# A smaller result is copied out of pinned memory, so that one that is kept holds none.
_WORTH_LENDING = 256 * 2**10
_MOST_LENT = 2 * 2**30


class Device(Protocol):
    name: str
    target: Any
    """The `torch.device`."""
    records: bool

    def selected(self) -> AbstractContextManager[Any]:
        """All other methods are called inside this."""

    def upload(self, source: Tensor, into: Tensor = None) -> Tensor: ...

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        """Waits for the device. The arrays are the caller's own: nothing else writes to them."""

    def record(self, work: Callable[[], list[Tensor]]) -> Recording: ...

    def peak_memory(self) -> int | None:
        """The most bytes that the process has held on it, unless that is the host's memory."""


class Cpu:
    name = "cpu"
    target = HOST
    records = False

    def selected(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def upload(self, source: Tensor, into: Tensor = None) -> Tensor:
        return source if into is None else into.copy_(source)

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        # A result may be a view of an input, a weight or another result.
        return [to_array(x.clone(memory_format=torch.contiguous_format)) for x in tensors]

    def record(self, work: Callable[[], list[Tensor]]) -> Recording:
        raise NotImplementedError("the CPU records nothing")

    def peak_memory(self) -> int | None:
        return None


class Cuda:
    """One GPU. Every session on it shares this object, and they take turns."""

    records = True

    def __init__(self, index: int) -> None:
        self.name: str = torch.cuda.get_device_name(index)
        self.target = torch.device("cuda", index)
        self._stream = torch.cuda.Stream(self.target)
        # cuBLAS keeps a workspace for each stream, which torch may free at any time. On a stream
        # that only records, it comes from the graphs' own pool, and stays valid for them.
        self._recording_stream = torch.cuda.Stream(self.target)
        self._graphs: weakref.WeakSet[Any] = weakref.WeakSet()
        self._lent: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()

    @contextmanager
    def selected(self) -> Iterator[None]:
        with torch.cuda.stream(self._stream):
            yield

    def upload(self, source: Tensor, into: Tensor = None) -> Tensor:
        if into is None:
            into = torch.empty(source.shape, dtype=source.dtype, device=self.target)
        # From pageable memory, this returns once CUDA has staged its own copy.
        return into.copy_(source, non_blocking=True)

    def download(self, tensors: Sequence[Tensor]) -> list[np.ndarray]:
        # torch keeps freed pinned memory for reuse, so a new buffer for each result is cheap.
        buffers = [
            torch.empty(x.shape, dtype=x.dtype, device=HOST, pin_memory=True) for x in tensors
        ]
        for buffer, x in zip(buffers, tensors, strict=True):
            buffer.copy_(x, non_blocking=True)
        self._stream.synchronize()
        room, arrays = _MOST_LENT - sum(array.nbytes for array in self._lent.values()), []
        for array in map(to_array, buffers):
            if _WORTH_LENDING <= array.nbytes <= room:
                self._lent[id(array)] = array
                room -= array.nbytes
                arrays.append(array)
            else:
                arrays.append(array.copy())
        return arrays

    def record(self, work: Callable[[], list[Tensor]]) -> Recording:
        """Graphs can share a pool, since each one's results are fetched before the next runs."""
        work()  # Handles and plans are made on first use in each thread, which cannot be recorded.
        self._stream.synchronize()
        graph, sibling = torch.cuda.CUDAGraph(), next(iter(self._graphs), None)
        # `torch.cuda.graph` would empty the process's caches, and keep its stream after an error.
        with torch.cuda.stream(self._recording_stream), _no_garbage_collection():
            pool = None if sibling is None else sibling.pool()
            graph.capture_begin(pool=pool, capture_error_mode="thread_local")
            try:
                results = work()
            finally:
                graph.capture_end()
        self._recording_stream.synchronize()
        self._graphs.add(graph)
        return graph.replay, results

    def peak_memory(self) -> int | None:
        # What a recording works in is reserved, and does not count as allocated.
        return int(torch.cuda.max_memory_reserved(self.target))


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """Destroying a dropped session's graphs is a CUDA call, which would spoil a recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
