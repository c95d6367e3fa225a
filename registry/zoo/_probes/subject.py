"""What a report is about: stored models and ONNX files, each with cases to run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from zoo._base.errors import UnusableData, ZooError
from zoo._base.events import progress
from zoo._base.hashes import file_hash, value_hash
from zoo._plugins.choice import Choice
from zoo._probes.probe import Probe
from zoo._store.cases import Evidence, read_index
from zoo._store.integrity import digest_of, intact_model
from zoo._store.names import current_model, stored_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo, Model, Verification
from zoo._types.specs import BackendSpec
from zoo._verify.case_sets import Wanted, cases_with_data, data_of, make_cases, with_every_output
from zoo._verify.check import Outcome
from zoo._worker.worker import Worker


@dataclass(frozen=True, kw_only=True)
class Subject:
    name: str
    digest: str
    graphs: tuple[GraphInfo, ...]
    model: Model
    """With the task and the preprocessing files that turn real items into inputs."""
    cases: Path | None = None
    """A stored model's, if it is verified."""
    bundle: tuple[Path, ...] = ()
    data: Path | None = None
    all_data: Path | None = None
    """Even if the stored cases have its first items. A backend that rounds is measured on it."""
    file: Path | None = None
    """The ONNX file, for one that is not imported. Backends are judged on it as it is."""
    originals: Mapping[Path, str] = field(default_factory=dict)
    """That file and its weights, with their hashes."""
    repairs: tuple[str, ...] = ()
    """What an import mends in that file. `graphs` have it mended."""
    keep_opset: bool = False
    """The user chose the opset, so no fix may change it."""
    is_private: bool = False
    """It is run on the command's data, so no result is cached."""

    def key(self) -> str:
        """Changes with the graph and with what it is compared with."""
        cases, bundle = self.cases and self.cases.name, [file_hash(path) for path in self.bundle]
        originals = list(self.originals.values())
        return value_hash([self.digest, cases, bundle, originals, self.model.task, self.keep_opset])


def stored_subject(workspace: Workspace, record: Record) -> Subject:
    model, data = intact_model(record), data_of(workspace, record)
    all_data = workspace.data_for(record.entry)
    return Subject(
        name=model.name,
        digest=model.digest,
        graphs=model.graphs,
        model=model,
        cases=Path(record.cases) if record.cases else None,
        data=data,
        all_data=all_data if all_data and all_data.exists() else data,
        is_private=data is not None,
    )


def subject_for(workspace: Workspace, reference: str, folder: Path) -> Subject:
    if means_a_file(workspace, reference):
        return _file_subject(workspace, reference, folder)
    return stored_subject(workspace, current_model(workspace, reference))


def means_a_file(workspace: Workspace, reference: str) -> bool:
    """A stored model's name comes first, then an ONNX file as it is now, then a model's source."""
    path = Path(reference).expanduser()
    if workspace.store.has(reference):
        return False
    if path.suffix.lower() == ".onnx" and path.is_file():
        return True
    try:
        stored_model(workspace, reference)
    except ZooError:
        return path.exists() or path.suffix.lower() == ".onnx"
    return False


def whole_probe(worker: Worker, subject: Subject, folder: Path) -> Probe:
    """The subject with the best cases that can be had."""
    from zoo._verify.references import add_evidence, add_inputs_only

    graphs, known = subject.graphs, subject.cases
    model = structs.replace(subject.model, graphs=graphs)
    folder.mkdir(parents=True)
    if known is None and subject.bundle:
        (bundled := folder.with_name(f"{folder.name}-bundle")).mkdir()
        evidence = Evidence(bundle=subject.bundle)
        worker.call("reading the bundle", add_evidence, bundled, graphs, evidence)
        known = bundled if read_index(bundled) else None
    if known is not None:
        known = cases_with_data(worker, model, known, subject.data, folder) or known
        return Probe(graphs, with_every_output(worker, graphs, known, folder))
    progress(f"computing what {subject.name} should give")
    try:
        backends = [REFERENCE_BACKEND, DEFAULT_BACKEND]
        wanted = Wanted(model=model, data=subject.data, thorough=True)
        make_cases(worker, backends, graphs, folder, wanted, evaluator_vouches=True)
    except UnusableData:
        raise
    except ZooError:
        with suppress(ZooError):
            worker.call("making cases", add_inputs_only, folder, model, subject.data)
    return Probe(graphs, folder)


def by_its_answers(
    worker: Worker, subject: Subject, backend: Choice[BackendSpec], whole: Probe, outcome: Outcome
) -> Outcome:
    """The `outcome` of the cases. A backend that rounds also has to hold `zoo verify`'s floor."""
    if not outcome.matched or outcome.precision is None or outcome.accuracy is not None:
        return outcome
    from zoo._verify.variants import in_its_precision

    model = structs.replace(subject.model, graphs=subject.graphs)
    cases, precision = subject.cases or whole.cases, outcome.precision
    try:
        verdict = in_its_precision(worker, model, cases, backend, precision, subject.all_data)
    except UnusableData:
        raise
    except ZooError as error:
        return structs.replace(
            outcome, status="unknown", detail=error.message, trouble=error.trouble
        )
    if verdict.status != "failed":
        return outcome
    return structs.replace(outcome, status="mismatch", detail=f"{verdict.detail}; {verdict.hint}")


def _file_subject(workspace: Workspace, reference: str, folder: Path) -> Subject:
    from zoo._build.convert import Reader, read_source
    from zoo._catalog.entry import Entry
    from zoo._plugins.sources import locate

    path = Path(reference).expanduser().absolute()
    entry = Entry(name=path.name, source=reference, importer="onnx")
    with workspace.worker("converting") as worker:
        reader = read_source(worker, entry, locate(str(path), Path.cwd()), None)
        built = reader.call(f"converting {reference}", Reader.convert, folder)
        doing = f"reading {reference}"
        resolved, digest = reader.call(doing, Reader.resolve), digest_of(built.contents)
        root, _ = reader.call(doing, Reader.fetched, resolved.model_files, False)
        model = Model(
            name=reference,
            source=reference,
            revision=resolved.revision,
            importer=resolved.importer,
            task=resolved.task,
            verification=Verification("unverified"),
            graphs=built.graphs,
            path=str(folder),
            digest=digest,
            size=0,
            labels=built.labels,
        )
        return Subject(
            name=reference,
            digest=digest,
            graphs=built.graphs,
            model=model,
            bundle=reader.call(doing, Reader.bundle),
            data=workspace.data,
            all_data=workspace.data,
            # The two graphs of an export have been through an import already.
            file=root / resolved.model_files[0] if len(built.graphs) == 1 else None,
            originals={root / name: sha for name, sha in resolved.model_hashes().items()},
            repairs=built.repairs,
            is_private=workspace.data is not None,
        )
