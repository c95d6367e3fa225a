"""Having a worker make a model's cases. It imports neither numpy nor onnx."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from msgspec import structs

from zoo._base.errors import Unrepeatable, UnusableData, ZooError
from zoo._base.events import progress
from zoo._base.scratch import copy_folder
from zoo._plugins.choice import choose
from zoo._store.cases import CaseInfo, judge_alike, keep_cases, read_index, write_index
from zoo._store.record import Record
from zoo._store.workspace import Workspace
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo, Model
from zoo._types.specs import BackendSpec
from zoo._worker.worker import Worker, WorkerDied

DATA_HINT = "give real inputs with --data"


@dataclass(frozen=True, kw_only=True)
class Wanted:
    """The inputs to make cases of."""

    model: Model | None = None
    """Its task turns the data, or else its own samples, into inputs. None for no real ones."""
    data: Path | None = None
    pins: Mapping[str, int] = field(default_factory=dict)
    made_up: bool = True
    thorough: bool = False
    """Also zeros, ties and large values, and inputs for every branch."""
    strict: bool = True
    """The default backend has to take what is made up for the evaluator."""


def make_cases(
    worker: Worker,
    backends: Iterable[str],
    graphs: Sequence[GraphInfo],
    folder: Path,
    wanted: Wanted,
    *,
    reference: str | None = None,
    evaluator_vouches: bool = False,
    judged_like: Path | None = None,
) -> list[str]:
    """Add cases from the first backend that can run the graphs, or raise the last one's error.

    `reference` is what the graphs have been checked against. With `evaluator_vouches`, the
    evaluator's values are a reference themselves. Gives the lowerings that loading the graphs took.
    """
    from zoo._verify.references import add_from_backend

    earlier, failure = read_index(folder), ZooError("no backend is at hand")
    waiting = [(name, wanted) for name in dict.fromkeys(backends)]
    while waiting:
        name, asked = waiting.pop(0)
        vouches = evaluator_vouches and name == REFERENCE_BACKEND
        try:
            lowerings = worker.call(
                "making cases",
                add_from_backend,
                folder,
                graphs,
                asked,
                choose(BackendSpec, name),
                "evaluator" if vouches else "backend",
                reference,
            )
        except ZooError as error:
            failure = error
            if read_index(folder) != earlier:
                keep_cases(folder, earlier.__contains__)
            if isinstance(error, Unrepeatable | UnusableData):
                break
            has_crashed = isinstance(error, WorkerDied) and error.status == "crashed"
            if has_crashed and vouches and asked.strict and error.trouble is None:
                # It may have been the default backend, and not the evaluator.
                waiting.insert(0, (name, replace(asked, strict=False, thorough=False)))
        else:
            if judged_like is not None:
                judge_alike(folder, judged_like)
            return lowerings
    raise failure


def data_of(workspace: Workspace, record: Record) -> Path | None:
    """The command's data, or else the entry's where the stored cases do not have it already."""
    if workspace.data is not None:
        return workspace.data
    data = workspace.data_for(record.entry)
    if data is None or not data.exists():
        return None
    stored = read_index(Path(record.cases)) if record.cases else []
    return None if any(case.inputs_from == "data" for case in stored) else data


def cases_with_data(
    worker: Worker,
    model: Model,
    stored: Path | None,
    data: Path | None,
    folder: Path,
    pins: Mapping[str, int] | None = None,
) -> Path | None:
    """`stored`, or with data a new `folder` that has the data's cases before those."""
    if data is None:
        return stored
    folder.mkdir(parents=True, exist_ok=True)
    # Those of a variant are judged together, and its parent's outputs do not mix with its own.
    is_variant = stored is not None and any(case.approximation for case in read_index(stored))
    if stored is not None and not is_variant:
        copy_folder(stored, folder)
    earlier = read_index(folder)
    progress(f"computing what {model.name} should give for the data")
    try:
        make_cases(
            worker,
            [REFERENCE_BACKEND, DEFAULT_BACKEND],
            model.graphs,
            folder,
            Wanted(model=model, data=data, pins=pins or {}, made_up=False),
            evaluator_vouches=True,
            judged_like=stored if is_variant else None,
        )
    except UnusableData:
        raise
    except ZooError as error:
        raise UnusableData(
            f"nothing here computes what {model.name} should give for the data: {error.message}",
            "check that the data is meant for this model, or leave out --data",
            trouble=error.trouble,
        ) from error
    write_index(folder, [*read_index(folder)[len(earlier) :], *earlier])
    return folder


def unchecked_outputs(graphs: Sequence[GraphInfo], cases: Sequence[CaseInfo]) -> list[str]:
    """Those for which no reference gave a value. What a backend filled in later does not count."""
    names = []
    for graph in graphs:
        checked = {
            name
            for case in cases
            if case.graph == graph.name
            for name in (case.samples if case.origin in ("lock", "published") else case.outputs)
        }
        # The lock leaves out all but the last layer of a cache, which rests on the others.
        cache = {info.name for info in graph.outputs if info.name.startswith("present.")}
        if any(case.origin == "lock" for case in cases) and checked & cache:
            checked |= cache
        names += [info.name for info in graph.outputs if info.name not in checked]
    return names


def with_every_output(
    worker: Worker, graphs: Sequence[GraphInfo], cases: Path, folder: Path
) -> Path:
    """`cases`, or a copy in `folder` where the evaluator gives the outputs that they lack."""
    if not (names := unchecked_outputs(graphs, read_index(cases))):
        return cases
    from zoo._verify.references import add_missing_outputs

    if cases != folder:
        copy_folder(cases, folder)
    with suppress(ZooError):  # `unchecked_outputs` then still names them.
        worker.call("making cases", add_missing_outputs, folder, graphs, names)
    return folder


def with_pins(model: Model, pins: Mapping[str, int]) -> Model:
    """The model as its task will see it, once these sizes are fixed."""

    def fixed(graph: GraphInfo) -> GraphInfo:
        inputs = (
            structs.replace(i, shape=i.shape and tuple(pins.get(str(d), d) for d in i.shape))
            for i in graph.inputs
        )
        return structs.replace(graph, inputs=tuple(inputs))

    return structs.replace(model, graphs=tuple(map(fixed, model.graphs)))
