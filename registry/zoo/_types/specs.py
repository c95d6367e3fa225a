"""What hooks yield: a name, and where to find the code when it is first needed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from zoo._types.model import Model
from zoo._types.tasks import Example

PassKind = Literal["repair", "lower", "fuse", "precision", "manual"]
INT8_FLOOR = 0.97
INT8_ANSWER_FLOOR = 0.95
InputKind = Literal["text", "text_pair", "image", "audio", "messages"]


@dataclass(frozen=True, kw_only=True)
class Spec:
    name: str
    target: str
    """`package.module:attribute`, called with the user's options as keyword arguments."""
    description: str = ""
    requires: tuple[str, ...] = ()
    """Distributions that the target needs, as pip writes them."""


@dataclass(frozen=True, kw_only=True)
class SourceSpec(Spec):
    """Registers a `Source`. Sources are asked by falling priority, then by name."""

    priority: int = 0


@dataclass(frozen=True, kw_only=True)
class ImporterSpec(Spec):
    """Registers an `Importer`. Importers are asked by falling priority, then by name."""

    priority: int = 0
    revision: int = 1
    """Raise it when the importer's output changes: stored models are then built again."""
    objects: tuple[str, ...] = ()
    """The classes whose instances `Zoo.import_model` hands to its `capture`, each by its top
    package and its name: `torch.Module`."""


@dataclass(frozen=True, kw_only=True)
class PassSpec(Spec):
    """Registers an `onnx_ir.passes.PassBase`.

    `kind` says who may pick it, beside the user: every import runs the `repair` passes, the
    search for a fix tries the `lower` ones, and tuning is free to try `fuse` and `precision`.
    """

    kind: PassKind = "manual"
    revision: int = 1
    """Raise it when the pass's output changes: stored models are then built again."""
    alternatives: tuple[str, ...] = ()
    """Options, as a user writes them, that tuning tries beside the defaults."""
    precedes_rounding: bool = True
    """False for a `fuse` pass that hides layers from `precision` ones: tuning tries it apart."""
    floor: float = INT8_FLOOR
    """For a `precision` pass: the cosine that a graph with no task has to reach."""
    answer_floor: float = INT8_ANSWER_FLOOR
    """The same for a model with a task: the share of its answers that have to stay."""
    fallbacks: tuple[str, ...] = ()
    """Options that keep ever more layers in higher precision. An import that misses its floor
    tries them in turn, unless the user has set one of those options."""

    def __post_init__(self) -> None:
        if not 0 < self.floor <= 1:
            raise ValueError(f"the floor of {self.name} is no cosine above 0 and up to 1")
        if not 0 < self.answer_floor <= 1:
            raise ValueError(f"the answer_floor of {self.name} is no share above 0 and up to 1")


@dataclass(frozen=True, kw_only=True)
class BackendSpec(Spec):
    """Registers a `Backend`."""

    device: str = "cpu"
    exporter: str | None = None
    """An exporter that the host runs first. `load` then gets the file that it wrote, which the
    store keeps. One with `fixed_sizes` is run for the sizes of the inputs, as they come."""
    system: str | None = None
    """The only system that has it, as `platform.system()` writes it. Elsewhere, a report calls
    it unavailable without starting a worker."""
    finder: str | None = None
    """`package.module:attribute` of a quick function that looks for what pip does not install.
    It gives a text that changes with that installation, or raises `Unavailable`."""
    self_contained: bool = False
    """Its results depend only on its own package, on those in `requires` and on what `finder`
    describes: on no other executable, server or loose library. Only then may a report use results
    that were measured before."""
    alternatives: tuple[str, ...] = ()
    """Options, as a user writes them, that tuning tries beside the defaults."""


@dataclass(frozen=True, kw_only=True)
class ExporterSpec(Spec):
    """Registers an `Exporter`."""

    fixed_sizes: bool = False
    """The format wants every size fixed or bounded. `zoo export` then chooses those that the user
    left open, and passes them all in `ExportRequest.dims` without pinning the graph."""
    for_loader: bool = False
    """It is a `FolderExporter`, which writes a whole model for a loader and is checked there."""


@dataclass(frozen=True, kw_only=True)
class TaskSpec(Spec):
    """Registers a `Task`, which answers for the models whose task has its name."""

    takes: tuple[InputKind, ...] = ("text",)
    """What every item has."""
    may_take: tuple[InputKind, ...] = ()
    """What an item may have besides. `messages` come in place of a text."""
    measure: str | None = None
    """`package.module:attribute` of its `Measure`. Without one, the task's `distance` judges."""
    files: tuple[str, ...] = ()
    """Files beside a model to store with it, beyond the Hub's usual preprocessing files."""
    sentence_modules: bool = False
    """`--tokenizer` also brings its source's sentence-transformers modules, such as pooling."""
    example: tuple[str, ...] = ("What a fine day.",)
    """The texts of the command that an import suggests."""
    example_for: Callable[[Model], Example] | None = None
    """Takes the place of `example` where the command depends on the model, or needs settings."""
    columns: tuple[str, ...] = ()
    """For an answer that is a list of dicts, what a terminal shows of each beside its `score`, as
    format strings: `{label}`. By default, every key."""
    best_in_full: bool = False
    """If the first row's first column is too long for the table, it is printed whole above it."""
    nothing: str = "no answer"
    """What a terminal shows for an empty answer."""
