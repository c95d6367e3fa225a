"""What a report is about: stored models and ONNX files, each with cases to run."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._base.events import progress
from zoo._base.hashes import file_hash, value_hash
from zoo._probes.probe import Probe
from zoo._store.cases import Evidence, read_index
from zoo._store.integrity import digest_of, intact_model
from zoo._store.names import current_model, stored_model
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo
from zoo._verify.check import make_cases
from zoo._worker.worker import Worker


@dataclass(frozen=True, kw_only=True)
class Subject:
    name: str
    digest: str
    graphs: tuple[GraphInfo, ...]
    cases: Path | None = None
    """A stored model's, if it is verified."""
    bundle: tuple[Path, ...] = ()
    file: Path | None = None
    """The ONNX file, for one that is not imported."""
    repairs: tuple[str, ...] = ()
    """What an import mends in that file. `graphs` have it mended."""
    originals: tuple[Path, ...] = ()
    """That file and its weights, where there are repairs and it is therefore run as it is."""
    keep_opset: bool = False
    """The user chose the opset, so no fix may change it."""

    def key(self) -> str:
        """Changes with the graph and with what it is compared with."""
        cases = self.cases and self.cases.name
        return value_hash(
            [self.digest, cases, [file_hash(p) for p in self.bundle], self.repairs, self.keep_opset]
        )


def stored_subject(record: Record) -> Subject:
    model = intact_model(record)
    cases = Path(record.cases) if record.cases else None
    return Subject(name=model.name, digest=model.digest, graphs=model.graphs, cases=cases)


def subject_for(workspace: Workspace, reference: str, folder: Path) -> Subject:
    if means_a_file(workspace, reference):
        return _file_subject(workspace, reference, folder)
    return stored_subject(current_model(workspace, reference))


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
    if subject.cases is not None:
        return Probe(subject.graphs, subject.cases)
    from zoo._verify.references import add_evidence, add_inputs_only

    folder.mkdir(parents=True)
    if subject.bundle:
        evidence = Evidence(bundle=subject.bundle)
        worker.call("reading the bundle", add_evidence, folder, subject.graphs, evidence)
        if read_index(folder):
            return Probe(subject.graphs, folder)
    progress(f"computing what {subject.name} should give")
    with suppress(ZooError):
        backends = [REFERENCE_BACKEND, DEFAULT_BACKEND]
        make_cases(worker, backends, subject.graphs, folder, evaluator_vouches=True)
        return Probe(subject.graphs, folder)
    with suppress(ZooError):
        worker.call("making cases", add_inputs_only, folder, subject.graphs)
    return Probe(subject.graphs, folder, trustworthy=False)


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
        names = (
            reader.call(doing, Reader.resolve).model_files if built.repairs or path.is_dir() else ()
        )
        originals: tuple[Path, ...] = ()
        if built.repairs:
            root, _ = reader.call(doing, Reader.fetched, names, False)
            originals = tuple(root / name for name in names)
        return Subject(
            name=reference,
            digest=digest_of(built.contents),
            graphs=built.graphs,
            bundle=reader.call(doing, Reader.bundle),
            file=path if path.is_file() else path / names[0],
            repairs=built.repairs,
            originals=originals,
        )
