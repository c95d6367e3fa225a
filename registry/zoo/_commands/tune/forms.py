"""The forms of a model that a tuning builds: its graphs after some passes."""

import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._base.events import collected_notes
from zoo._plugins.choice import Choice, choose
from zoo._store.integrity import contents_of, digest_of
from zoo._store.record import Record
from zoo._types.model import GraphInfo, Model
from zoo._types.specs import PassSpec
from zoo._worker.worker import Worker

Passes = tuple[str, ...]
IDLE = "it finds nothing to rewrite"


class NothingNew(ZooError):
    """A pass gave a graph that is known already."""


@dataclass(frozen=True)
class Form:
    graphs: tuple[GraphInfo, ...]
    spent: frozenset[str] = frozenset()
    """The places of the items that a pass calibrated on, which it is not judged on."""


class Forms:
    """A form is named by its passes, and is built from the nearest one that is at hand."""

    def __init__(self, worker: Worker, parent: Record, data: Path | None, folder: Path) -> None:
        self._worker, self._parent, self._data, self._folder = worker, parent, data, folder
        self._built: dict[Passes, Form] = {(): Form(parent.model.graphs)}
        self._by_digest: dict[str, Passes] = {}
        self._count = 0

    def get(self, passes: Passes) -> Form:
        """Raises `NothingNew`, or the error of a pass."""
        if self.build(passes) != passes:
            raise NothingNew(IDLE)
        return self._built[passes]

    def build(self, passes: Passes) -> Passes:
        """Builds the form of those passes that change something, and gives them."""
        done = max((p for p in self._built if p == passes[: len(p)]), key=len)
        if not (left := passes[len(done) :]):
            return passes
        base, choices = self._built[done], [choose(PassSpec, text) for text in left]
        self._count += 1
        folder = self._folder / f"form-{self._count}"
        start = Start(self._parent.model, base, self._data, self._parent.cases)
        try:
            doing = f"running the pass {' + '.join(left)}"
            changed, form = self._worker.call(doing, rewrite, start, choices, folder)
            built = (*done, *(left[at] for at in changed))
            if built in self._built:
                shutil.rmtree(folder, ignore_errors=True)
                return built
            if choices[changed[-1]].spec.alternatives or choices[changed[-1]].spec.fallbacks:
                first = self._by_digest.setdefault(digest_of(contents_of(folder)), built)
                if first != built:
                    raise NothingNew(f"it gives the same graph as {first[-1]}")
        except ZooError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._built[built] = form
        return built

    def has(self, passes: Passes) -> bool:
        return passes in self._built

    def keep_only(self, wanted: Collection[Passes]) -> None:
        for passes in self._built.keys() - {(), *wanted}:
            shutil.rmtree(Path(self._built.pop(passes).graphs[0].path).parent)


@dataclass(frozen=True)
class Start:
    parent: Model
    form: Form
    data: Path | None
    cases: str | None


def rewrite(
    start: Start, choices: Sequence[Choice[PassSpec]], folder: Path
) -> tuple[list[int], Form]:
    """Runs in a worker. Gives which of the passes changed a graph, and writes only if one did."""
    from zoo._graph.files import load_graphs, save_graphs
    from zoo._graph.passes import run_pass
    from zoo._verify.calibration import Calibration

    graphs, changed = load_graphs(start.form.graphs), set()
    calibration = Calibration(start.parent, start.data, Path(start.cases) if start.cases else None)
    with collected_notes():  # The winner's are told when it is imported.
        for at, choice in enumerate(choices):
            for name, graph in graphs.items():
                result = run_pass(graph.model, choice, partial(calibration.inputs, name))
                graphs[name] = replace(graph, model=result.model)
                changed |= {at} if result.modified else set()
    if not changed:
        return [], start.form
    spent = start.form.spent | (calibration.used.places if calibration.used else frozenset())
    return sorted(changed), Form(save_graphs(graphs, folder), spent)
