"""The rewritten forms of one model on disk, built when they are asked for."""

import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from zoo._contract.specs import PassSpec
from zoo._errors import ZooError
from zoo._events import collected_notes
from zoo._host.targets import Choice, choose
from zoo._host.worker import Worker
from zoo._model import GraphInfo
from zoo._store.integrity import contents_of, digest_of

Passes = tuple[str, ...]
Graphs = tuple[GraphInfo, ...]


class NothingNew(ZooError):
    """A pass gave a graph that is known already."""


class Forms:
    """A form is named by its passes, and is built from the form that lacks the last of them."""

    def __init__(self, worker: Worker, parent: Graphs, folder: Path) -> None:
        self._worker, self._parent, self._folder = worker, parent, folder
        self._built: dict[Passes, Graphs] = {}
        self._by_digest: dict[str, Passes] = {}
        self._count = 0

    def graphs(self, passes: Passes) -> Graphs:
        """Raises `NothingNew`, or the error of the last pass."""
        if not passes:
            return self._parent
        if passes not in self._built:
            self._built[passes] = self._build(passes)
        return self._built[passes]

    def has(self, passes: Passes) -> bool:
        return passes in self._built

    def keep_only(self, wanted: Collection[Passes]) -> None:
        for passes in self._built.keys() - set(wanted):
            shutil.rmtree(Path(self._built.pop(passes)[0].path).parent)

    def _build(self, passes: Passes) -> Graphs:
        base, choice = self.graphs(passes[:-1]), choose(PassSpec, passes[-1])
        self._count += 1
        folder = self._folder / f"form-{self._count}"
        try:
            graphs = self._worker.call(f"running the pass {choice}", rewrite, base, choice, folder)
            if not graphs:
                raise NothingNew("it finds nothing to rewrite")
            if choice.spec.alternatives:
                first = self._by_digest.setdefault(digest_of(contents_of(folder)), passes)
                if first != passes:
                    raise NothingNew(f"it gives the same graph as {first[-1]}")
        except ZooError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return graphs


def rewrite(infos: Sequence[GraphInfo], choice: Choice[PassSpec], folder: Path) -> Graphs:
    """Runs in a worker. Gives no graphs, and writes none, if the pass changes none of them."""
    from dataclasses import replace

    from zoo._graphs.finishing import load_graphs, save_graphs
    from zoo._graphs.rewriting import run_pass

    graphs = load_graphs(infos)
    with collected_notes():  # The winner's are told when it is imported.
        results = {name: run_pass(graph.model, choice) for name, graph in graphs.items()}
    if not any(result.modified for result in results.values()):
        return ()
    return save_graphs({n: replace(g, model=results[n].model) for n, g in graphs.items()}, folder)
