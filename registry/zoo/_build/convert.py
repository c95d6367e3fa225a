"""The `Reader`, which lives in a worker: it finds a source's files, and converts them to ONNX."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from msgspec import Struct

from zoo._base.errors import Mismatch, Unavailable, UnusableData, ZooError
from zoo._base.events import collected_notes, note, progress
from zoo._base.hashes import value_hash
from zoo._build.card import hub_id, read_card
from zoo._build.tokenizer import SuppliedTokenizer
from zoo._catalog.entry import Entry
from zoo._catalog.lock import LockedCase, LockedValues
from zoo._plugins.assets import asset_path, check_tokenizer_files
from zoo._plugins.bases import Overlay
from zoo._plugins.importers import (
    checked_files,
    files_beside,
    find_importer,
    hashes_of,
    request_for,
)
from zoo._plugins.sources import Located
from zoo._plugins.tasks import check_spelling, task_spec
from zoo._store.cases import Answered
from zoo._store.disk import flush_ahead
from zoo._store.integrity import contents_of
from zoo._store.record import StoredFile
from zoo._types.backends import Session
from zoo._types.importers import Conversion, Graph
from zoo._types.model import GraphInfo, Model
from zoo._types.sources import Base
from zoo._verify.bundle_files import is_unproven
from zoo._verify.case_sets import Wanted
from zoo._worker.worker import Held, Worker


class Resolved(Struct, frozen=True, kw_only=True):
    """What a job's source turned out to hold."""

    revision: str
    importer: str
    """With its options."""
    task: str | None
    files: dict[str, str]
    tokenizer_revision: str | None = None
    tokenizer_files: dict[str, str] = {}
    base: Base | None = None
    model_files: tuple[str, ...] = ()
    """Those of `files` that the importer reads."""

    def model_hashes(self) -> dict[str, str]:
        return {name: self.files[name] for name in self.model_files}

    def has_the_files_of(self, other: "Resolved") -> bool:
        return (self.files, self.tokenizer_files) == (other.files, other.tokenizer_files)


class Converted(Struct, frozen=True, kw_only=True):
    graphs: tuple[GraphInfo, ...]
    contents: dict[str, StoredFile]
    labels: tuple[str, ...]
    already_onnx: bool
    repairs: tuple[str, ...]
    notes: tuple[str, ...]
    card: dict[str, str] = {}
    fixed: dict[str, int] = {}
    """The dimensions that tracing found right at one size only, and so are symbolic no more."""
    has_fallback: bool = False


def read_source(
    worker: Worker,
    entry: Entry,
    source: Located,
    tokenizer: Located | None,
    base: Base | None = None,
) -> "Held[Reader]":
    """The caller's handle on a `Reader`. `base` holds an adapter to the one that it had before."""
    return worker.hold(f"reading {entry.source}", Reader, entry, source, tokenizer, base)


class Reader:
    """One source on its way in. onnx is imported only once there is something to convert."""

    def __init__(
        self, entry: Entry, source: Located, tokenizer: Located | None, base: Base | None
    ) -> None:
        self._entry, self._hub_id = entry, hub_id(source.location)
        check_spelling(entry.task)
        progress(f"resolving {source.location.source}")
        snapshot = source.snapshot()
        with collected_notes() as self._notes:
            request = request_for(
                source, snapshot, entry.file, entry.task, entry.inputs, entry.trust
            )
            self._accepted = find_importer(source, request, entry.importer, base)
            self._snapshot = snapshot = self._accepted.snapshot
            taken = list(self._accepted.plan.files)
            self._assets, self._bundle = files_beside(
                snapshot, taken, tokenizer=tokenizer is None, task=self._accepted.plan.task
            )
        self._tokenizer = SuppliedTokenizer.at(tokenizer) if tokenizer else None
        self._witnesses: dict[str, list[dict[str, Any]]] = {}

    def resolve(self) -> Resolved:
        plan = self._accepted.plan
        files = hashes_of(self._snapshot, [*plan.files, *self._assets.values(), *self._bundle])
        tokenizer = self._tokenizer
        return Resolved(
            revision=self._snapshot.revision or value_hash(files),
            importer=str(self._accepted.choice),
            task=plan.task,
            files=files,
            base=self._snapshot.base_of(files) if isinstance(self._snapshot, Overlay) else None,
            model_files=tuple(plan.files),
            tokenizer_revision=tokenizer.snapshot.revision if tokenizer else None,
            tokenizer_files=tokenizer.hashes(modules=self._embeds()) if tokenizer else {},
        )

    def bundle(self) -> tuple[Path, ...]:
        """The test data beside the model."""
        with checked_files(self._snapshot, self._bundle):
            return tuple(self._snapshot.root / name for name in self._bundle)

    def notes(self) -> tuple[str, ...]:
        """What was said in choosing among the source's files."""
        return tuple(self._notes)

    def fetched(self, names: Sequence[str], tokenizer: bool) -> tuple[Path, str | None]:
        """The folder that now has these files of the source or tokenizer, and its chosen file."""
        snapshot = self._tokenizer.snapshot if tokenizer and self._tokenizer else self._snapshot
        with checked_files(snapshot, list(names)):
            return snapshot.root, snapshot.file

    def convert(self, folder: Path, by_fallback: bool = False) -> Converted:
        accepted = self._accepted
        names = [*accepted.plan.files, *self._assets.values()]
        with checked_files(self._snapshot, names), collected_notes() as notes:
            progress(f"converting {self._entry.name}")
            from zoo._graph.files import save_graphs

            conversion, repairs = self._best_conversion(by_fallback)
            graphs = conversion.graphs
            self._witnesses = {name: list(graph.witnesses) for name, graph in graphs.items()}
            infos = save_graphs(graphs, folder, f"writing {self._entry.name}")
            self._write_assets(folder / "assets", conversion.assets, infos)
            check_tokenizer_files(folder / "assets")
            # The evaluator cannot vouch for the conversion that this file once came from.
            if unproven := any(map(is_unproven, self.bundle())):
                note("this is the export of an unverified model, and its io.npz proves nothing")
            flush_ahead(folder)  # The disk works while the CPU hashes.
            progress(f"hashing {self._entry.name}")
            contents = contents_of(folder)
        return Converted(
            graphs=infos,
            contents=contents,
            labels=tuple(conversion.labels),
            already_onnx=conversion.already_onnx and not unproven,
            repairs=tuple(f"{name}: {what}" if what else name for name, what in repairs.items()),
            notes=(*self._notes, *notes),
            card=read_card(self._snapshot, self._hub_id),
            has_fallback=conversion.has_fallback,
            fixed={
                dim: valid.low
                for graph in graphs.values()
                for dim, valid in graph.dims.items()
                if valid.low == valid.high and not any(dim in info.dims for info in infos)
            },
        )

    def add_original(self, cases: Path, graphs: Sequence[GraphInfo], wanted: Wanted) -> None:
        from zoo._verify.references import add_computed

        originals = {graph.name: self._original(graph.name) for graph in graphs}
        sessions = {graph: session for graph, (session, _) in originals.items()}
        _, name = originals[graphs[0].name]
        progress(f"running {self._entry.name} in {name}")
        try:
            add_computed(
                cases,
                graphs,
                sessions,
                wanted,
                origin="original",
                reference=name,
                witnesses=self._witnesses,
            )
        except UnusableData:
            raise
        except ZooError as error:
            raise ZooError(f"{name} cannot run it: {error.message}") from error

    def answers(self, model: Model, data: Path | None) -> Answered:
        """What the original answers to the task's samples and the user's items."""
        from zoo._verify.answers import original_answers, questions

        accepted = self._accepted
        if (original_task := getattr(accepted.importer, "original_task", None)) is None:
            raise ZooError("its original takes only arrays")
        if self._tokenizer is not None:
            raise ZooError("its tokenizer is from another source")
        asked = questions(model, data)
        return original_answers(original_task(accepted.request, accepted.plan), asked)

    def may_answer(self) -> bool:
        """Told before the wait for a conversion."""
        is_whole = self._tokenizer is None and task_spec(self._accepted.plan.task) is not None
        return is_whole and hasattr(self._accepted.importer, "original_task")

    def has_original(self) -> bool:
        return hasattr(self._accepted.importer, "original")

    def locked_values(self, graphs: Sequence[GraphInfo]) -> LockedValues:
        from zoo._verify.locked_values import locked_cases

        cases: list[LockedCase] = []
        name = ""
        for graph in graphs:
            session, name = self._original(graph.name)
            progress(f"running {self._entry.name} in {name}")
            cases += locked_cases(graph, session)
        return LockedValues(reference=name, cases=tuple(cases))

    def _best_conversion(self, by_fallback: bool) -> tuple[Conversion, dict[str, str]]:
        """The importer's first way, unless that differs from the original and it has a second."""
        importer: Any = self._accepted.importer
        request, plan = self._accepted.request, self._accepted.plan
        if by_fallback:
            return self._fitted(importer.fallback(request, plan))
        with suppress(Mismatch), _notes_unless_it_fails():
            first = importer.convert(request, plan)
            return self._fitted(first, strict=first.has_fallback)
        with suppress(ZooError), _notes_unless_it_fails():
            return self._fitted(importer.fallback(request, plan))
        return self._fitted(replace(importer.convert(request, plan), has_fallback=False))

    def _fitted(
        self, conversion: Conversion, *, strict: bool = False
    ) -> tuple[Conversion, dict[str, str]]:
        """With its graphs repaired and narrowed to the sizes that hold, and the repairs."""
        from zoo._graph.passes import repair
        from zoo._graph.signature import check_declared_sizes, declare_inputs

        graphs = {}
        repairs: dict[str, str] = {}
        for name, graph in conversion.graphs.items():
            check_declared_sizes(graph.model, self._entry.source)
            model, applied = repair(graph.model)
            repairs |= {spec.name: spec.description for spec in applied}
            graphs[name] = replace(graph, model=model)
        declare_inputs(next(iter(graphs.values())).model, self._entry.inputs)
        graphs = {name: self._narrowed(name, graph, strict) for name, graph in graphs.items()}
        return replace(conversion, graphs=graphs), repairs

    def _narrowed(self, name: str, graph: Graph, strict: bool) -> Graph:
        if not graph.traced_at or not self.has_original():
            return graph
        from zoo._verify.ranges import narrowed

        try:
            original, _ = self._original(name)
        except ZooError as error:
            note(f"its ranges of sizes are untried: {error.message}")
            return graph
        return narrowed(name, graph, original, strict=strict)

    def _original(self, graph: str) -> tuple[Session, str]:
        accepted = self._accepted
        original = getattr(accepted.importer, "original", None)
        if original is None:
            raise Unavailable(f"the {accepted.choice} importer cannot run the original")
        progress("loading the original")
        session = original(accepted.request, accepted.plan, graph)
        return session, str(getattr(session, "name", f"the original ({accepted.choice})"))

    def _embeds(self) -> bool:
        """A bare graph then takes its pooling from where its tokenizer comes from."""
        task = task_spec(self._accepted.plan.task)
        return task is not None and task.sentence_modules

    def _write_assets(
        self, folder: Path, extra: Mapping[str, bytes], graphs: Sequence[GraphInfo]
    ) -> None:
        folder.mkdir()
        for name, found in self._assets.items():
            shutil.copyfile(self._snapshot.fetch(found), folder / name)
        for name, content in extra.items():
            path = asset_path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        if self._tokenizer is not None:
            pools = any(info.name == "sentence_embedding" for info in graphs[0].outputs)
            self._tokenizer.write(folder, modules=self._embeds() and not pools)


@contextmanager
def _notes_unless_it_fails() -> Iterator[None]:
    with collected_notes() as notes:
        yield
    for text in notes:
        note(text)
