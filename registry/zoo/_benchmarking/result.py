"""What `Zoo.bench` returns."""

from msgspec import Struct

from zoo._documents import FORMAT
from zoo._results import Status


class Measurement(Struct, frozen=True, kw_only=True):
    """One model on one backend. A call runs each of the model's graphs once."""

    id: str
    """`MODEL on BACKEND`."""
    model: str
    backend: str
    version: str | None = None
    device: str | None = None
    status: Status
    detail: str | None = None
    dims: dict[str, int] = {}
    shapes: dict[str, dict[str, tuple[int, ...]]] = {}
    """By graph, then by input."""
    load_ms: float | None = None
    first_call_ms: float | None = None
    median_ms: float | None = None
    p95_ms: float | None = None
    throughput: float | None = None
    """Rows of the batch a second."""
    peak_memory: int | None = None
    """Bytes, of a process that held nothing else."""
    device_memory: int | None = None
    max_error: float | None = None
    cosine: float | None = None
    reference: str | None = None
    """What the error is measured against."""
    rounds: int = 0
    calls: int = 0
    within_noise_of: tuple[str, ...] = ()
    """The ids of those whose speed cannot be told from this one's."""


class Benchmark(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    fastest: str | None
    """The id with the lowest median, of those that are not wrong."""
    results: tuple[Measurement, ...]
    """From fast to slow, then the wrong ones, then those that did not run."""

    def _repr_html_(self) -> str:
        from zoo._benchmarking.summary import as_html

        return as_html(self)
