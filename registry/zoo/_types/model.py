"""A stored model as the API shows it, and the defaults that hold where the user names none."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from zoo._base.errors import UsageError

VerificationStatus = Literal["verified", "partial", "approximate", "unverified", "failed"]

DEFAULT_BACKEND = "onnxruntime"
REFERENCE_BACKEND = "reference"
DEFAULT_TIMEOUT = 600.0


class TensorInfo(Struct, frozen=True):
    """An input or output of a graph."""

    name: str
    dtype: str
    """numpy's name for the type, or ONNX's for what is no tensor: `seq(map(int64,float))`."""
    shape: tuple[int | str | None, ...] | None = None
    """Sizes, names of symbolic dimensions, or None for a free one. None if the rank is free."""


class DimRange(Struct, frozen=True):
    """The sizes that a symbolic dimension may take, both ends included."""

    low: int = 1
    high: int | None = None
    step: int = 1
    """Only every so many from `low` on: `DimRange(8, step=8)` is the multiples of 8."""

    def allows(self, size: int) -> bool:
        return size == self.nearest(size)

    def nearest(self, size: int) -> int:
        steps = (size - self.low + self.step // 2) // self.step
        if self.high is not None:
            steps = min(steps, (self.high - self.low) // self.step)
        return self.low + max(0, steps) * self.step


class ValueRange(Struct, frozen=True):
    """The values that an input may hold, both ends included."""

    low: float
    high: float
    padding: float | None = None
    """What stands at the padded end of a row. A mask is `ValueRange(1, 1, padding=0)`."""


class GraphInfo(Struct, frozen=True):
    """One ONNX file of a model."""

    name: str
    path: str
    inputs: tuple[TensorInfo, ...]
    outputs: tuple[TensorInfo, ...]
    dims: dict[str, DimRange] = {}
    values: dict[str, ValueRange] = {}
    thresholds: dict[str, tuple[int, ...]] = {}
    """By dimension, the sizes past which the model changes what it does."""
    precision: str | None = None
    """float16 or bfloat16, if it takes that type or casts to it on the way."""
    conditions: tuple[str, ...] = ()
    """What several dimensions have to meet together: `queries <= keys`."""
    route: str | None = None
    """What made it, where its importer has several ways, such as "torch.export"."""

    def quantizes_activations(self) -> bool:
        """Whether it may round them to integers, which turns a last digit into a whole step."""
        if not (file := Path(self.path)).is_file():
            return False
        with file.open("rb") as opened:
            head = opened.read(4 << 20)  # An ONNX file has its nodes before its weights.
        names = (b"QuantizeLinear", b"DynamicQuantize", b"MatMulInteger", b"MatMulNBits")
        return any(name in head for name in names)


class DifferingItem(Struct, frozen=True, kw_only=True):
    """An item that two models answer differently. A record keeps nothing of a user's own."""

    item: int
    """Its place among the items, from 0."""
    distance: float
    """From 0 to 1."""
    where: str | None = None
    """Its line or file."""
    texts: tuple[str, ...] = ()
    images: tuple[str, ...] = ()
    sounds: tuple[str, ...] = ()
    """These two are paths."""
    expected: tuple[str, ...] = ()
    found: tuple[str, ...] = ()
    """These two are the answers, as lines for a reader."""


class Agreement(Struct, frozen=True, kw_only=True):
    """How far two models agree on real items."""

    items: int = 0
    samples: str
    """What they are."""
    agreement: float | None = None
    """The share of the items that have the same answer."""
    interval: tuple[float, float] | None = None
    """Where that share lies for all items like these, with 95% confidence."""
    measure: str | None = "cosine"
    """The one of `measures` that has a floor. None if there was no real input to measure on."""
    measures: dict[str, float] = {}
    """The task's own figures."""
    intervals: dict[str, tuple[float, float]] = {}
    worst: tuple[DifferingItem, ...] = ()
    flaw: str | None = None
    """Why they are not near enough: the floor, or a fault such as a NaN."""


class Accuracy(Agreement, frozen=True, kw_only=True):
    """How near a model in lower precision comes to its float32 parent."""

    floor: float
    """What `measure` had to reach."""
    cosine: float
    """The lowest cosine similarity of any output."""
    max_error: float
    cosine_floor: float | None = None
    """What a runtime has to reach on the stored cases. If None, `floor`."""


class Verification(Struct, frozen=True):
    """Whether a model computes what its reference computes."""

    status: VerificationStatus
    reference: str | None = None
    """What gave the expected values."""
    backend: str | None = None
    """What ran the graph, with its version."""
    cases: int = 0
    max_error: float | None = None
    """The largest absolute difference in any output."""
    detail: str | None = None
    """Why the status is not `verified`, or what the proof leaves out."""
    hint: str | None = None
    accuracy: Accuracy | None = None
    """The figures behind `approximate`."""
    covers: Literal["graph", "answers"] = "graph"
    """`answers` where the proof reaches from the text, picture or sound to the answer."""
    items: int = 0
    """How many real items gave the original's answer."""
    uncovered: str | None = None
    """Why a model that has a task was proved only for its graph."""
    refusal: str | None = None
    """Why its task cannot answer, so that it runs only on arrays."""
    unchecked: tuple[str, ...] = ()
    """The outputs and branches that nothing compared. An output among them makes it `partial`."""


class Model(Struct, frozen=True, kw_only=True):
    """An imported model."""

    name: str
    source: str
    revision: str
    importer: str
    task: str | None
    verification: Verification
    graphs: tuple[GraphInfo, ...]
    path: str
    """The model's folder in the store. It holds the graphs and the preprocessing files."""
    digest: str
    """The hash of the graphs and their weights."""
    size: int
    """Bytes on disk."""
    labels: tuple[str, ...] = ()
    parent: str | None = None
    """The model that this one is a variant of."""
    passes: tuple[str, ...] = ()
    backend: str | None = None
    """What runs it unless another is named, with its options. Tuning sets it."""
    repairs: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    card: dict[str, str] = {}
    """What the model card of an export carries on from its source: `base_model` and `license`."""

    @property
    def assets(self) -> Path:
        """The folder of the preprocessing files, which have the names that the Hub uses."""
        return Path(self.path, "assets")


def described(info: TensorInfo) -> str:
    """A type as `--input` writes it: `int64[batch, sequence]`."""
    if info.shape is None:
        return info.dtype
    return f"{info.dtype}[{', '.join('?' if dim is None else str(dim) for dim in info.shape)}]"


def shown_range(valid: DimRange) -> str:
    """`from 8 to any, a multiple of 8`."""
    ends = f"from {valid.low} to {valid.high or 'any'}"
    return ends if valid.step == 1 else f"{ends}, {_shown_step(valid)}"


def missed_limit(valid: DimRange, size: int) -> str:
    """What a size that is not allowed has to be: `at most 512`."""
    if valid.high is not None and size > valid.high:
        return f"at most {valid.high}"
    if valid.step == 1 or (size < valid.low and valid.low > valid.step):
        return f"at least {valid.low}"
    return f"{_shown_step(valid)}, such as {valid.nearest(size)}"


def _shown_step(valid: DimRange) -> str:
    rest = valid.low % valid.step
    return f"{f'{rest} more than ' if rest else ''}a multiple of {valid.step}"


def shown_cosine(cosine: float) -> str:
    """Rounded down, so that it never seems to reach a floor that it misses."""
    digits = 4 if cosine < 0.999 else 6
    return f"{int(cosine * 10**digits) / 10**digits:.{digits}f}"


def least_cosine(accuracy: Accuracy) -> float:
    return accuracy.floor if accuracy.cosine_floor is None else accuracy.cosine_floor


def shown_name(measure: str) -> str:
    return measure.replace("_at_", "@").replace("_", " ").replace("kl ", "KL ")


def shown_figure(measure: str, value: float) -> str:
    """Rounded down, as a cosine is."""
    if measure == "cosine":
        return shown_cosine(value)
    return f"{value:.2g}" if 0 < abs(value) < 0.01 else f"{int(value * 1000 + 1e-6) / 1000:.3f}"


def shown_measure(figures: Agreement, measure: str | None = None) -> str:
    """`same class 0.781 (0.688 to 0.852)`. By default the one that has the floor."""
    name = measure or figures.measure or ""
    words = f"{shown_name(name)} {shown_figure(name, figures.measures[name])}"
    low, high = (shown_figure(name, end) for end in figures.intervals[name])
    return words if low == high else f"{words} ({low} to {high})"


def shown_agreement(figures: Agreement) -> str:
    assert figures.agreement is not None and figures.interval is not None
    same, (low, high) = round(figures.agreement * figures.items), figures.interval
    ends = (f"{int(end * 1000 + 1e-6) / 1000:.1%}" for end in (low, high))  # As `shown_figure`.
    return f"the same answer for {same:,} of {figures.items:,} ({' to '.join(ends)})"


def shown_accuracy(accuracy: Accuracy) -> str:
    """The leading figure. Earlier releases had only a cosine."""
    if accuracy.measure in accuracy.measures:
        return shown_measure(accuracy)
    return f"cosine {shown_cosine(accuracy.cosine)}"


def check_dim_names(dims: Iterable[str], symbolic: set[str]) -> None:
    if unknown := [dim for dim in dims if dim not in symbolic]:
        raise UsageError(
            f"the model has no symbolic dimension called {unknown[0]}",
            f"it has {', '.join(sorted(symbolic))}" if symbolic else "all its sizes are fixed",
        )


def proving_backend(model: Model) -> str:
    """The backend that a model was verified on: the default, unless that cannot run it."""
    return (model.verification.backend or DEFAULT_BACKEND).split()[0]
