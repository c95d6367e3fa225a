"""What the host relies on in an importer."""

import io
import random
import shutil
import zipfile
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import onnx

import zoo
from zoo._base.errors import Unavailable, ZooError
from zoo._conformance.checks import (
    Checks,
    Fault,
    Inapplicable,
    contents,
    only_zoo_errors,
    require,
    require_untouched,
)
from zoo._conformance.graphs import perceptron, require_valid
from zoo._graph.files import save_graphs
from zoo._graph.passes import repair
from zoo._plugins.importers import chosen_file, narrowed_to
from zoo._plugins.sources import locate
from zoo._types.importers import Conversion, Decline, Graph, Importer, ImportRequest, Plan
from zoo._types.model import GraphInfo
from zoo._types.sources import FileInfo, Snapshot
from zoo._types.specs import ImporterSpec

_MOST_FILES_TO_DAMAGE = 4


class ImporterChecks(Checks[ImporterSpec]):
    _kind = ImporterSpec

    def accepts_the_sample(self) -> None:
        """`inspect` gives a Plan that lists files of the snapshot, the main one first."""
        self._plan(self._request(self._snapshot))

    def declines_what_is_not_its_own(self) -> None:
        """Every importer is asked about every model. For another's files it gives a plain
        Decline with a reason: an error would stop the import, and `recognised` would mislead."""
        own = {Path(name).suffix for name in self._plan(self._request(self._snapshot)).files}
        for name, content in _foreign_files().items():
            if Path(name).suffix in own:
                continue
            (folder := self._new_folder()).joinpath(name).write_bytes(content)
            files = {name: FileInfo(size=len(content))}
            for file in (name, None):
                situation = f"for {name}" if file else f"for a folder with only {name}"
                try:
                    answer = self._importer.inspect(
                        self._request(Snapshot(root=folder, files=files, file=file))
                    )
                except Exception as error:
                    raise Fault(f"{situation}, it raised {error!r}") from error
                is_plain = isinstance(answer, Decline) and answer.reason and not answer.recognised
                require(is_plain, f"{situation}, it gave {answer!r}")

    def gives_valid_graphs(self) -> None:
        """`convert` gives a Conversion of valid graphs, whose inputs have types. `dims` and
        `values` name dimensions and inputs that the graph has."""
        for graph in self._converted(self._snapshot):
            require_valid(Path(graph.path), f"the graph {graph.name}")
            unknown = graph.values.keys() - {info.name for info in graph.inputs}
            require(not unknown, f"`values` names {sorted(unknown)}, which are no inputs")

    def fetches_and_plans_every_file_it_reads(self) -> None:
        """A remote file exists only after `snapshot.fetch(name)`, and a stored model is rebuilt
        only when a file of its Plan changes. Never read through `snapshot.root`."""
        sample, root = self._snapshot, self._new_folder()

        def download(name: str) -> None:
            if not (root / name).exists():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(sample.fetch(name), root / name)

        expected = _protos(self._converted(sample))
        try:
            remote = _protos(self._converted(replace(sample, root=root, download=download)))
        except (OSError, ZooError) as error:
            raise Fault(f"with files that come on demand, it failed: {error}") from error
        require(remote == expected, "with files that come on demand, it gave another graph")

    def is_deterministic(self) -> None:
        """The same files give the same graphs, wherever they lie: the lock and the caches know
        a model by its hash."""
        first, second = (_protos(self._converted(self._copy())) for _ in range(2))
        require(first == second, "two conversions of the sample gave different graphs")

    def leaves_the_source_alone(self) -> None:
        """The snapshot is the user's own folder, or a shared cache. Write in `request.scratch`."""
        snapshot = self._copy()
        before = contents(snapshot.root)
        self._converted(snapshot)
        require_untouched(before, contents(snapshot.root))

    def explains_a_damaged_file(self) -> None:
        """A file that is cut short or garbled ends in a Decline, or a ZooError that says what is
        wrong and what to do. Any other exception is shown to the user as a bug."""
        names = self._plan(self._request(self._snapshot)).files
        for name in names[:_MOST_FILES_TO_DAMAGE]:
            whole = self._snapshot.fetch(name).read_bytes()
            noise = random.Random(0).randbytes(min(len(whole), 4096))
            damages = {"empty": b"", "cut short": whole[: len(whole) // 2], "garbled": noise}
            for damage, content in damages.items():
                snapshot = self._copy({name: content})
                with only_zoo_errors(situation := f"when {name} is {damage}"):
                    if not isinstance(self._importer.inspect(self._request(snapshot)), Decline):
                        self._converted(snapshot)
                        require(name != names[0] or content != noise, f"{situation}, it imports")

    def matches_its_reference(self) -> None:
        """`zoo import` verifies the sample: against the importer's `original`, or against an
        io.npz beside the sample that holds inputs and the source's own outputs."""
        self._converted(self._snapshot)  # Where a framework is missing, this skips the check.
        model = zoo.Zoo().import_model(str(self._sample), name="sample", importer=str(self._choice))
        proof = model.verification
        if proof.status == "unverified":
            if not hasattr(self._importer, "original"):
                raise Inapplicable("it has no `original`, and there is no io.npz beside the sample")
            request = self._request(self._snapshot)  # `Unavailable` skips the check.
            self._importer.original(request, self._plan(request), model.graphs[0].name)
        require(proof.status != "unverified", f"the sample is unverified: {proof.detail}")

    @cached_property
    def _importer(self) -> Importer:
        importer: Importer = self._choice.create()
        return importer

    @cached_property
    def _snapshot(self) -> Snapshot:
        require(Path(self._sample).exists(), f"the sample {self._sample} does not exist")
        located = locate(str(self._sample), self._folder)
        snapshot = located.snapshot()
        return replace(snapshot, file=chosen_file(snapshot.file or located.location.file))

    def _copy(self, changes: Mapping[str, bytes] | None = None) -> Snapshot:
        """The planned files in a new folder."""
        sample, root, files = self._snapshot, self._new_folder(), {}
        for name in self._plan(self._request(sample)).files:
            content = (changes or {}).get(name, sample.fetch(name).read_bytes())
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            files[name] = FileInfo(size=(root / name).write_bytes(content))
        return Snapshot(root=root, files=files, file=sample.file)

    def _request(self, snapshot: Snapshot) -> ImportRequest:
        scratch = self._new_folder()
        return ImportRequest(snapshot=snapshot, scratch=scratch, file=snapshot.file, trusted=True)

    def _plan(self, request: ImportRequest) -> Plan:
        plan = self._importer.inspect(request)
        if isinstance(plan, Decline) and "pip install" in (plan.hint or ""):
            raise Unavailable(plan.reason, plan.hint)
        if not isinstance(plan, Plan):
            raise Fault(f"for the sample, inspect() gave {plan!r}")
        require(plan.files, "its Plan lists no file")
        for name in plan.files:
            require(name in request.snapshot.files, f"its Plan lists {name!r}, which is no file")
        return plan

    def _converted(self, snapshot: Snapshot) -> tuple[GraphInfo, ...]:
        plan = self._plan(request := self._request(snapshot))
        conversion = self._importer.convert(narrowed_to(plan, request), plan)
        require(isinstance(conversion, Conversion), "convert() gave no Conversion")
        graphs = conversion.graphs
        require(graphs, "its Conversion has no graph")
        require(all(isinstance(g, Graph) for g in graphs.values()), "wrap each model in a Graph")
        mended = {role: replace(g, model=repair(g.model)[0]) for role, g in graphs.items()}
        return save_graphs(mended, self._new_folder())


def _protos(graphs: tuple[GraphInfo, ...]) -> dict[str, onnx.ModelProto]:
    return {graph.name: onnx.load(graph.path) for graph in graphs}


def _foreign_files() -> dict[str, bytes]:
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("notes.txt", "no model")
    return {
        "model.onnx": perceptron().SerializeToString(),
        "README.md": "# Un modèle\n".encode(),
        "settings.json": b"[1, 2]",
        "empty.dat": b"",
        "noise.dat": random.Random(0).randbytes(2048),
        "notes.zip": archive.getvalue(),
    }
