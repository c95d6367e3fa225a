"""What the API's methods return, beside models and reports."""

from typing import Any, Literal

from msgspec import Struct

from zoo._types.model import Accuracy, Model, TensorInfo, VerificationStatus

Status = Literal[
    "ok", "fallback", "mismatch", "unsupported", "crashed", "timeout", "unavailable", "unknown"
]


class Listing(Struct, frozen=True, kw_only=True):
    """One line of `zoo list`."""

    name: str
    source: str
    imported: bool
    task: str | None = None
    status: VerificationStatus | None = None
    size: int | None = None
    description: str | None = None
    accuracy: Accuracy | None = None
    outdated: str | None = None
    """What has changed since the import, if the model has to be imported again."""
    in_project: bool | None = None
    """Whether it is an entry of the project, or a variant of one. None outside a project."""


class PluginInfo(Struct, frozen=True, kw_only=True):
    """One entry point in the `zoo` group."""

    name: str
    distribution: str
    version: str
    provides: dict[str, list[str]]
    """Names by kind: source, importer, pass, backend, exporter."""
    error: str | None = None
    disabled: bool = False
    """ZOO_DISABLE_PLUGINS names it, so it was not loaded."""


class BackendInfo(Struct, frozen=True, kw_only=True):
    id: str
    """The name, with whatever options tell it from another column of a report."""
    name: str
    version: str | None
    device: str
    available: bool
    detail: str | None = None
    """Why it is unavailable."""
    hint: str | None = None


class LockResult(Struct, frozen=True, kw_only=True):
    """What zoo.lock now holds for one entry."""

    name: str
    revision: str
    changed: bool
    reference: str | None = None
    """What computed the locked values."""
    detail: str | None = None
    """Why there are none."""
    answers: int = 0
    """How many of the task's samples it has the original's answer to."""


class RunResult(Struct, frozen=True, kw_only=True):
    result: Any
    """The task's answer. For tensors, every output by name."""
    task: str | None
    """The task that gave the answer, or None for tensors."""
    outputs: tuple[TensorInfo, ...] = ()
    truncated: tuple[dict[str, Any], ...] = ()
    """Each input that was cut to fit: its `item`, its `length`, how much was `kept`, the `unit`."""


class BatchResult(RunResult, frozen=True, kw_only=True):
    """Of a run on `data`. `result` lists the answers, unless a file or `on_result` took them."""

    items: int
    failed: int
    errors: tuple[dict[str, Any], ...] = ()
    """The first 1,000 items without an answer: each one's `item`, `message` and `hint`."""


class Removal(Struct, frozen=True, kw_only=True):
    removed: tuple[str, ...]
    freed: int
    """Bytes."""


class ExportResult(Struct, frozen=True, kw_only=True):
    name: str
    path: str
    files: tuple[str, ...]
    checked_by: str | None
    """What ran the written files and compared their results."""
    reference: str | None
    """What the expected values in io.npz rest on. None when the model is unverified."""
    passes: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()


class DiffNode(Struct, frozen=True, kw_only=True):
    name: str
    domain: str
    op_type: str
    opset: int
    attributes: dict[str, Any]
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]


class Diff(Struct, frozen=True, kw_only=True):
    name: str
    backend: str
    against: str
    diverged: bool
    """False if the backend matches."""
    status: Status
    """Of the node, or where there is none, of the whole model."""
    node: DiffNode | None = None
    detail: str | None = None
    max_error: float | None = None
    runs: int
    """How many graphs the backend was given."""
    repro: str | None = None


TuneOutcome = Literal[
    "won",
    "within_noise",
    "slower",
    "below_floor",
    "fallback",
    "unsupported",
    "crashed",
    "timeout",
    "unavailable",
    "skipped",
]


class TuneTrial(Struct, frozen=True, kw_only=True):
    """One candidate of a tuning, and what became of it."""

    passes: tuple[str, ...]
    backend: str | None
    """With its options. None if the last pass gave nothing to run."""
    outcome: TuneOutcome
    median_ms: float | None = None
    slowdown: float | None = None
    """Its time over the winner's, both from the final race or else both from short trials."""
    cosine: float | None = None
    measured: float | None = None
    """Its figure of the result's `measure`."""
    detail: str | None = None


class TuneResult(Struct, frozen=True, kw_only=True):
    model: Model
    """`NAME:tuned`, as it is stored."""
    floor: float
    measure: str | None = "cosine"
    """What the floor is on. None if there was no real input, and so no lower precision."""
    dims: dict[str, int]
    """The sizes that were timed."""
    steps: int = 0
    """The tokens that a decoder wrote after its prompt, in each call that was timed."""
    baseline: TuneTrial
    """The parent as it runs untuned. Its `slowdown` is what the tuning gained."""
    trials: tuple[TuneTrial, ...]
    """The winner first."""
