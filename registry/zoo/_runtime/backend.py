"""Loading a graph on a backend, with what the host does for the backend first."""

from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

from zoo._base.scratch import scratch_folder
from zoo._plugins.choice import Choice, choose
from zoo._types.backends import Backend, Session
from zoo._types.model import REFERENCE_BACKEND
from zoo._types.specs import BackendSpec, ExporterSpec


class Runtime:
    """A backend with its options."""

    def __init__(self, choice: Choice[BackendSpec]) -> None:
        self.choice = choice
        self._backend: Backend = choice.create()
        self.version = self._optional("version")
        self.device = self._optional("device") or choice.spec.device
        self.precision = self._optional("precision")
        """Set where the backend computes a float32 graph more coarsely, as in "bfloat16"."""
        self.thread_safe = bool(getattr(self._backend, "thread_safe", False))
        self.label = f"{choice} {self.version}" if self.version else str(choice)

    @property
    def as_reference(self) -> str:
        """How a verdict names it, when it gave the expected values."""
        if self.choice.spec.name == REFERENCE_BACKEND:
            return f"the ONNX reference evaluator {self.version}"
        return self.label

    def load(self, path: Path) -> "LoadedGraph":
        with ExitStack() as cleanup:
            lowerings: list[str] = []
            if self.choice.spec.name == REFERENCE_BACKEND:
                path, lowerings = _lowered(path, cleanup)
            session = self._session_of(path)
            cleanup.callback(getattr(session, "close", lambda: None))
            return LoadedGraph(session, self.device, lowerings, cleanup.pop_all())

    def _session_of(self, path: Path) -> Session:
        if (exporter := self.choice.spec.exporter) is None:
            return self._backend.load(path)
        from zoo._runtime.exports import ExportedSession

        return ExportedSession(path, choose(ExporterSpec, exporter), self._backend, self.version)

    def _optional(self, name: str) -> str | None:
        value = getattr(self._backend, name, None)
        return None if value is None else str(value() if callable(value) else value)


class LoadedGraph:
    def __init__(
        self, session: Session, device: str, lowerings: list[str], cleanup: ExitStack
    ) -> None:
        self.device = device
        self.lowerings = lowerings
        self._session = session
        self._cleanup = cleanup

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        outputs = self._session.run(inputs)
        if not isinstance(outputs, Mapping):
            raise TypeError(f"run() gave a {type(outputs).__name__}, not a mapping by name")
        return outputs

    def placement(self) -> Mapping[str, str]:
        """The device of each node, for a backend that says."""
        placement: Mapping[str, str] = getattr(self._session, "placement", dict)()
        return placement

    def strays(self) -> dict[str, str]:
        """The part of the placement that is not on the backend's own device."""
        return {node: device for node, device in self.placement().items() if device != self.device}

    def device_memory(self) -> int | None:
        """The most bytes that this process has held on the device, for a backend that says."""
        peak = getattr(self._session, "device_memory", lambda: None)()
        return None if peak is None else int(peak)

    def close(self) -> None:
        # Most runtimes have no `close`, and free a model with the last reference to it. That
        # comes before the cleanup, which may remove files that the runtime has mapped.
        self._session = _Closed()
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Closed:
    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        raise RuntimeError("the graph is closed")


def cause_of(error: BaseException) -> str:
    """A runtime's error on one line."""
    text = " ".join(str(error).split()) or type(error).__name__
    if isinstance(error, LookupError | AttributeError):
        text = f"{type(error).__name__}: {text}"
    return text if len(text) <= 600 else f"{text[:300]} ... {text[-300:]}"


def _lowered(path: Path, cleanup: ExitStack) -> tuple[Path, list[str]]:
    from zoo._graph.files import load_graph, save_graph
    from zoo._graph.passes import lower_to_standard

    model, applied = lower_to_standard(load_graph(path))
    if applied:
        path = _scratch(cleanup) / path.name
        save_graph(model, path)
    return path, applied


def _scratch(cleanup: ExitStack) -> Path:
    return cleanup.enter_context(scratch_folder())


def strays_in_words(devices: Collection[str], device: str) -> str:
    """`devices` has one for each node that did not run on `device`."""
    noun = "node" if len(devices) == 1 else "nodes"
    counts = Counter(devices)
    if len(counts) == 1:
        return f"{len(devices):,} {noun} ran on {min(counts)}, not on {device}"
    shares = " and ".join(f"{count:,} on {other}" for other, count in sorted(counts.items()))
    return f"{len(devices):,} {noun} did not run on {device}: {shares}"
