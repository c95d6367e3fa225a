"""What a task plugin gives: answers to texts, pictures and sound, and real samples of them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from zoo._types.model import Model

Run = Callable[[str, Mapping[str, Any]], Mapping[str, Any]]
"""Runs the graph of that name on its inputs, and gives every output by name."""
OnText = Callable[[str], object]
"""Is given each further piece of a text that is being written."""

Loaded = TypeVar("Loaded")


@dataclass(frozen=True, kw_only=True)
class Item:
    """What gets one answer."""

    texts: tuple[str, ...] = ()
    """A text, a text and its pair, or those that the task's `group` put together."""
    images: tuple[Any, ...] = ()
    """Each is a `Path`, the bytes of a file, or the object that a Python caller gave."""
    sounds: tuple[Any, ...] = ()
    """The same, or samples with their rate."""
    messages: tuple[Mapping[str, Any], ...] = ()
    """A conversation, each with a `role` and `content`. `texts` then has the last one's text,
    and `images` a picture for each part `{"type": "image"}`."""


@dataclass(frozen=True, kw_only=True)
class Example:
    """What the command that an import suggests gives a model."""

    texts: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """`image` or `audio`, where the task only may take one."""
    settings: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class TaskContext:
    """A stored model whose graphs are loaded on a backend."""

    model: Model
    run: Run
    """Checks the inputs against the graph's, and casts them where that loses nothing."""
    step: Run
    """The same without the checks, for a loop that feeds a graph what that graph gave."""
    on_text: OnText | None = None
    """Where someone reads along, it takes an answer that is text piece by piece."""
    outdated: bool = False
    """Another revision of its importer built it, which may have stored other files."""
    remembers: bool = False
    """It may spare runs by using an earlier item's. A proof has to see each item's whole input."""
    _loaded: dict[object, Any] = field(default_factory=dict, repr=False)

    def once(self, load: Callable[["TaskContext"], Loaded]) -> Loaded:
        """`load(self)`, which is kept as long as the session: a tokenizer, or a parsed file."""
        if load not in self._loaded:
            self._loaded.setdefault(load, load(self))  # Of two threads, both get the first's.
        loaded: Loaded = self._loaded[load]
        return loaded


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Inputs of a graph that no single item gives, such as rows with padding."""

    graph: str
    inputs: Mapping[str, Any]
    stands_for: Sequence[Item] = ()
    """The samples that need no run of their own beside it."""
    degenerate: bool = False
    """Its outputs mean nothing, and only have to stay finite."""


@dataclass(frozen=True, kw_only=True)
class Samples:
    """Real inputs, on which a model in lower precision is measured."""

    items: Sequence[Item]
    description: str
    """What they are, for a report: `4 photographs`."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Those to answer them with, such as a limit that keeps the answers short."""
    batches: Sequence[Batch] = ()
    hard: Sequence[Item] = ()
    """A few that try the preprocessing: other scripts, odd spacing, odd pictures."""
    too_long: Sequence[Item] = ()
    """Texts past the model's length. Only what they feed the graph is held to the original."""
    calibration: Iterable[Item | Batch] = ()
    """Further ones, for passes to calibrate on. Without any, those take a third of `items`."""

    @property
    def for_proof(self) -> Sequence[Item]:
        """The few on which an import is held to the original."""
        return self.hard or self.items[:4]


class Task(Protocol):
    """Made anew for each call, with the user's settings as keyword arguments.

    It is written for one item. Of many, the host joins the calls of `context.run` into batches, so
    other items are answered while one waits there.

    It may also have `group(model, texts, pairs) -> Sequence[Sequence[str]] | None`, if it reads
    several of one call's texts together. That gives the texts of each item, or None for the usual:
    an item for each text, with its pair.

    With `draw(item, answer) -> PIL.Image.Image`, `zoo run -o out.png` saves that picture.
    """

    def answer(self, context: TaskContext, item: Item) -> Any:
        """Values that JSON can hold. A `UsageError` refuses the item."""

    def samples(self, context: TaskContext) -> Samples:
        """Items like those that users will give, and the same ones each time."""

    def distance(self, expected: Any, found: Any) -> float:
        """From 0, where a user would call two answers to an item the same, to 1."""
