"""`zoo coverage operators`: ONNX's own node tests, on every backend."""

import difflib
import importlib.metadata
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from msgspec import Struct, structs

from zoo._base.documents import replace_file
from zoo._base.errors import Trouble, UsageError, ZooError
from zoo._base.events import progress
from zoo._base.hashes import value_hash
from zoo._commands.coverage.columns import Column, missing_backends, report_columns
from zoo._jobs.station import Station
from zoo._jobs.team import Task, Team, team_for
from zoo._plugins.versions import code_stamp
from zoo._probes.cache import InstalledBackend, ResultCache
from zoo._report.report import (
    BLOCKING,
    CoverageReport,
    OperatorCoverage,
    OperatorResult,
    OperatorTypes,
)
from zoo._runtime.availability import describe_backend
from zoo._store.store import Store
from zoo._store.workspace import Workspace
from zoo._worker.worker import Worker, WorkerDied

Packed = bytes | list[bytes] | None
"""A serialised TensorProto, a sequence of them, or an empty optional."""

Answer = tuple[OperatorResult, Trouble | None]

_SECONDS_FOR_A_TEST = 20.0
_TESTS_IN_A_STEP = 100
_GRAVEST_FIRST = (*BLOCKING, "unavailable", "unknown", "ok")


class Operator(Struct, frozen=True):
    domain: str
    op_type: str
    opset: int
    dtypes: OperatorTypes


class NodeTest(Struct, frozen=True, kw_only=True):
    name: str
    operator: Operator
    model: bytes
    inputs: dict[str, Packed]
    outputs: dict[str, Packed]
    rtol: float
    atol: float
    random: bool
    """The expected values are one draw among many that are right."""


class Suite(Struct, frozen=True):
    key: str
    """Changes with whatever the tests are made from."""
    tests: list[NodeTest]


def load_suite(store: Store, worker: Worker) -> Suite:
    """A damaged or unwritable cache only costs time."""
    version = importlib.metadata.version("onnx")
    key = value_hash([version, code_stamp(__name__)])
    path = store.cache / "node-tests" / f"onnx-{version}"
    with suppress(OSError, zlib.error, msgspec.DecodeError):
        suite = msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=Suite)
        if suite.key == key:
            return suite
    progress(doing := "generating ONNX's tests")
    from zoo._commands.coverage.node_tests import generate

    suite = Suite(key, worker.call(doing, generate))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # zlib is here for its checksum: a flipped bit must not become a backend's mismatch.
        replace_file(path, zlib.compress(msgspec.msgpack.encode(suite), level=1))
    return suite


def measure_operators(
    workspace: Workspace,
    names: Sequence[str] | None,
    backends: Sequence[str] | None,
    jobs: int | None = None,
    cluster: str | None = None,
    cached: bool = True,
) -> CoverageReport:
    with team_for(workspace, jobs, cluster) as team:
        columns = report_columns(team, backends, cached=cached)
        with team.stations[0].worker as worker:
            suite = load_suite(workspace.store, worker)
        tests = suite.tests if names is None else _tests_of(names, suite.tests)
        working = [column for column in columns if column.info.available]
        results = _results(team, ResultCache(workspace.store), working, suite.key, tests)
    groups: dict[Operator, list[str]] = {}
    for test in sorted(tests, key=lambda test: _order(test.operator)):
        groups.setdefault(test.operator, []).append(test.name)
    return CoverageReport(
        backends=tuple(column.info for column in columns),
        suite="onnx-node-tests",
        problems=tuple(missing_backends(columns, backends)),
        operators=tuple(
            OperatorCoverage(
                graph=None,
                **structs.asdict(operator),
                count=len(group),
                results={p.info.id: _summary(group, results.get(p.info.id)) for p in columns},
            )
            for operator, group in groups.items()
        ),
    )


def _tests_of(names: Sequence[str], tests: Sequence[NodeTest]) -> list[NodeTest]:
    known = {text.lower(): text for test in tests for text in _spellings(test.operator)}
    for name in names:
        if name.lower() not in known:
            nearest = [known[text] for text in difflib.get_close_matches(name.lower(), known, n=3)]
            raise UsageError(
                f"ONNX has no node tests of an operator named {name!r}",
                f"did you mean {' or '.join(nearest)}?" if nearest else "name none to run them all",
            )
    wanted = {known[name.lower()] for name in names}
    return [test for test in tests if wanted.intersection(_spellings(test.operator))]


def _spellings(operator: Operator) -> tuple[str, str]:
    return operator.op_type, f"{operator.domain}.{operator.op_type}"


def _order(operator: Operator) -> tuple[object, ...]:
    return operator.domain, operator.op_type, operator.opset, structs.astuple(operator.dtypes)


def _results(
    team: Team, cache: ResultCache, columns: Sequence[Column], suite: str, tests: Sequence[NodeTest]
) -> dict[str, dict[str, OperatorResult]]:
    """By column and test. They are kept at each step, so that an interrupted run resumes."""
    found: dict[str, dict[str, OperatorResult]] = {}
    kept: dict[str, dict[str, OperatorResult]] = {}
    keys: dict[str, object] = {}
    steps: list[tuple[Column, Sequence[NodeTest]]] = []
    tasks = []
    for column in columns:
        id = column.info.id
        keys[id] = ["node tests", suite, code_stamp(__name__), sorted(set(column.stamps.values()))]
        kept[id] = (column.is_cached and cache.get(keys[id], dict[str, OperatorResult])) or {}
        found[id] = dict(kept[id])
        waiting = [test for test in tests if test.name not in found[id]]
        for start in range(0, len(waiting), _TESTS_IN_A_STEP):
            steps.append((column, step := waiting[start : start + _TESTS_IN_A_STEP]))
            doing = f"running ONNX's tests on {id}: {start:,} of {len(waiting):,}"
            tasks.append(Task(id, partial(_step, doing, column, step), column.installed))

    def keep(number: int, answers: list[Answer] | ZooError) -> None:
        column, step = steps[number]
        id, backend = column.info.id, next(iter(column.installed.values()))
        if isinstance(answers, ZooError):
            found[id] |= {t.name: OperatorResult("unknown", answers.with_hint()) for t in step}
            return
        for test, (result, trouble) in zip(step, answers, strict=True):
            found[id][test.name] = result
            if trouble is None and backend.may_keep(result.status):
                kept[id][test.name] = result
        cache.put(keys[id], kept[id])

    team.run(tasks, keep)
    return found


def _step(doing: str, column: Column, tests: Sequence[NodeTest], station: Station) -> list[Answer]:
    progress(doing)
    return station.call(_run_all, column.installed[station.place], tests)


def _run_all(
    station: Station, backend: InstalledBackend, tests: Sequence[NodeTest]
) -> list[Answer]:
    return list(_run_each(station.worker, backend, tests))


def _run_each(
    worker: Worker, backend: InstalledBackend, tests: Sequence[NodeTest]
) -> Iterator[Answer]:
    """One result for each test, in order, from as few workers as the crashes allow."""
    from zoo._commands.coverage.node_tests import NodeTester

    done, is_new = 0, False
    while done < len(tests):
        try:
            tester = worker.hold(f"starting {backend.id}", NodeTester, backend.choice)
        except ZooError as error:
            yield from [(OperatorResult("unavailable", error.message), None)] * (len(tests) - done)
            return
        first = done
        try:
            with worker.limited_to(_SECONDS_FOR_A_TEST):
                for test in tests[first:]:
                    doing = f"running {test.name} on {backend.id}"
                    result, trouble = tester.call(doing, NodeTester.run, test)
                    yield result, trouble
                    done += 1
                    if result.status in BLOCKING and _is_wedged(worker, backend):
                        worker.close()
                        break
        except WorkerDied as death:
            # An earlier test may have corrupted the process, so only a crash in a new one counts.
            if (is_new and done == first) or death.status == "timeout":
                yield OperatorResult(death.status, death.cause), death.trouble
                done += 1
            is_new = True


def _is_wedged(worker: Worker, backend: InstalledBackend) -> bool:
    """After some errors, such as CUDA's illegal address, every later call in the process fails."""
    on_gpu = backend.choice.spec.device != "cpu"
    return on_gpu and not describe_backend(worker, backend.choice).available


def _summary(names: Sequence[str], found: Mapping[str, OperatorResult] | None) -> OperatorResult:
    """The gravest status among an operator's tests, with the cause of the first that has it."""
    if found is None:
        return OperatorResult("unavailable")
    ranked = sorted(names, key=lambda name: _GRAVEST_FIRST.index(found[name].status))
    gravest = found[ranked[0]]
    if gravest.status == "ok":
        return gravest
    failed = [name for name in ranked if found[name].status in BLOCKING]
    named = failed or [name for name in ranked if found[name].status != "ok"]
    tests = "test" if len(names) == 1 else "tests"
    share = f"{len(named)} of {len(names)} {tests} {'failed' if failed else 'not judged'}"
    return OperatorResult(gravest.status, f"{share}; {ranked[0]}: {gravest.detail}", tuple(named))
