"""Writing a loader's folder, and comparing the answers that come out of it. Runs in a worker."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from msgspec import structs

from zoo._base.errors import UnusableData, ZooError
from zoo._base.events import listening
from zoo._base.scratch import copy_folder
from zoo._graph.files import load_graph
from zoo._graph.signature import graph_info
from zoo._plugins.choice import Choice, choose
from zoo._plugins.tasks import make_task, task_spec
from zoo._runtime.backend import Runtime
from zoo._runtime.local import LoadedModel
from zoo._store.cases import read_index
from zoo._types.exporters import FolderExporter, FolderRequest, Layout
from zoo._types.importers import Graph
from zoo._types.model import GraphInfo, Model, proving_backend
from zoo._types.specs import BackendSpec, ExporterSpec
from zoo._types.stamp import Stamp
from zoo._types.tasks import Item, Task, TaskContext
from zoo._verify.answers import about
from zoo._verify.case_files import write_case
from zoo._verify.likeness import brief, difference, shown
from zoo._verify.real_inputs import users_items
from zoo._verify.samples import feeding

_TEXTS, _MEDIA = 6, 3
"""How many of the task's samples are tried."""
_NEAR = 0.02
"""The distance up to which two answers are the same, where they cannot be equal."""


@dataclass(frozen=True, kw_only=True)
class Match:
    backend: str | None = None
    items: int = 0
    same: int = 0
    """How many of the items got the stored model's answer, from the loader if it is here."""
    differences: tuple[str, ...] = ()
    failure: str | None = None


def loader_name(exporter: Choice[ExporterSpec]) -> str:
    plugin: FolderExporter = exporter.create()
    return plugin.loader()


def write_folder(
    exporter: Choice[ExporterSpec], request: FolderRequest
) -> tuple[Layout, dict[str, Model]]:
    """Also gives, by precision, each model as its written files make it."""
    request.folder.mkdir(parents=True)
    if request.model.assets.exists():
        copy_folder(request.model.assets, request.folder)
    plugin: FolderExporter = exporter.create()
    layout = plugin.write(request)
    written = {
        precision: structs.replace(
            model,
            path=str(request.folder.parent),
            graphs=tuple(_as_written(model, *each) for each in layout.graphs[precision].items()),
        )
        for precision, model in request.models.items()
        if precision in layout.graphs
    }
    return layout, written


def _as_written(model: Model, name: str, path: Path) -> GraphInfo:
    graph = load_graph(path)
    stamp, inputs = (
        Stamp.read(graph.metadata_props, path.name),
        {v.name for v in graph.graph.inputs},
    )
    values = {k: v for each in model.graphs for k, v in each.values.items() if k in inputs}
    return graph_info(name, path, Graph(model=graph, dims=stamp.dims, values=values))


def write_bundles(model: Model, cases: Path) -> None:
    """Beside each file, the smallest of its cases."""
    for graph in model.graphs:
        if own := [c for c in read_index(cases) if c.graph == graph.name and not c.extreme]:
            case = min(own, key=lambda each: (not each.is_real, sum(each.dims.values())))
            figures = model.verification.accuracy if case.approximation else None
            path = Path(graph.path).with_suffix(".io.npz")
            write_case(path, cases, case, proven=bool(case.reference), figures=figures)


def match_in_loader(
    exporter: Choice[ExporterSpec],
    request: FolderRequest,
    precision: str,
    written: Model,
    own_settings: Mapping[str, Any],
    data: Path | None,
    has_loader: bool,
) -> Match:
    """The written files answer as the stored model does: by zoo's task, and then in the loader."""
    stored = request.models[precision]
    if (spec := task_spec(stored.task)) is None:
        return Match(failure=f"its check, since no plugin answers its task, {stored.task}")
    with listening(lambda _: None):
        samples = make_task(spec, {}).samples(feeding(stored))
    settings = {**samples.settings, **own_settings}
    usual = samples.items[: _MEDIA if any(map(_has_media, samples.items)) else _TEXTS]
    usual = [*usual, *_usable_items(stored, data)]
    # A loader's own tokenizer may part from the original's on these, which no folder can mend.
    odd = [item for item in samples.hard if not _has_media(item) and item not in usual]
    task, items = make_task(spec, settings), [*usual, *odd]
    backend = choose(BackendSpec, proving_backend(stored))
    judge = _Judge(task, items, _answers(stored, backend, task, items), len(usual), precision)
    label = Runtime(backend).label
    try:
        match = judge.of(label, _answers(written, backend, task, items, judge.expected))
        if has_loader and not match.failure:
            plugin: FolderExporter = exporter.create()
            label, asked = plugin.loader(), [items[at] for at in judge.answered]
            found = dict(
                zip(
                    judge.answered, plugin.answers(request, precision, asked, settings), strict=True
                )
            )
            in_loader = judge.of(label, [found.get(at) for at in range(len(items))])
            return replace(in_loader, backend=match.backend)
    except ZooError as error:
        return Match(failure=f"on {label}: {error.message}")
    return match


def _usable_items(model: Model, data: Path | None) -> list[Item]:
    items = users_items(model, data)
    if data is not None and not items:
        raise UnusableData(
            f"{data.name} has no item that {model.name} takes", "a loader takes no rows of arrays"
        )
    return items


def _has_media(item: Item) -> bool:
    return bool(item.images or item.sounds)


def _answers(
    model: Model,
    backend: Choice[BackendSpec],
    task: Task,
    items: Sequence[Item],
    expected: Sequence[Any] | None = None,
) -> list[Any]:
    """None for an item that is refused. That is a fault where an answer is `expected`."""
    answers: list[Any] = [None] * len(items)
    with listening(lambda _: None), closing(LoadedModel(model, backend)) as loaded:
        context = TaskContext(model=model, run=loaded.run, step=loaded.run_unchecked)
        for at, item in enumerate(items):
            try:
                answers[at] = task.answer(context, item)
            except ZooError:
                if expected is not None and expected[at] is not None:
                    raise
    return answers


@dataclass(frozen=True)
class _Judge:
    task: Task
    items: Sequence[Item]
    expected: Sequence[Any]
    usual: int
    """The items from here on are odd ones, whose differences are told and fail nothing."""
    precision: str

    @property
    def answered(self) -> list[int]:
        return [at for at, answer in enumerate(self.expected) if answer is not None]

    def of(self, runner: str, found: Sequence[Any]) -> Match:
        compared = [at for at in self.answered if found[at] is not None]
        differing = [at for at in compared if not self._is_same(at, found[at])]
        usual, wrong = ([at for at in each if at < self.usual] for each in (compared, differing))
        if not usual:
            return Match(failure=f"on {runner}, which answers none of the samples")
        # Where rounding enters, a close call may go the other way. A fault changes most answers.
        if 2 * len(wrong) >= len(usual) or any(map(self._is_exact, wrong)):
            at = min(wrong, key=lambda at: not self._is_exact(at))
            expected, got = (shown(brief(each[at])) for each in (self.expected, found))
            return Match(
                failure=f"on {runner}: for {about(self.items[at])} it gives {got}, not {expected}"
            )
        odd = [about(self.items[at]) for at in differing if at >= self.usual and self._is_exact(at)]
        return Match(
            backend=runner,
            items=len(compared),
            same=len(compared) - len(differing),
            differences=tuple(
                f"{runner} answers otherwise for the odd text {each}" for each in odd
            ),
        )

    def _is_exact(self, at: int) -> bool:
        """Loaders resize pictures and filter sound in their own ways."""
        return self.precision == "float32" and not _has_media(self.items[at])

    def _is_same(self, at: int, found: Any) -> bool:
        if self._is_exact(at):
            return difference(brief(found), brief(self.expected[at])) is None
        return self.task.distance(self.expected[at], found) <= _NEAR
