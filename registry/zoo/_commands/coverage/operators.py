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
from zoo._base.errors import UsageError, ZooError
from zoo._base.events import progress
from zoo._base.hashes import value_hash
from zoo._commands.coverage.report import explanation
from zoo._commands.coverage.roster import Post, missing_backends, roster
from zoo._jobs.station import Station
from zoo._jobs.team import Task, Team, team_for
from zoo._probes.cache import Column, ResultCache, code_stamp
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
        posts = roster(team, backends, cached=cached)
        with team.stations[0].worker as worker:
            suite = load_suite(workspace.store, worker)
        tests = suite.tests if names is None else _tests_of(names, suite.tests)
        working = [post for post in posts if post.info.available]
        results = _results(team, ResultCache(workspace.store), working, suite.key, tests)
    groups: dict[Operator, list[str]] = {}
    for test in sorted(tests, key=lambda test: _order(test.operator)):
        groups.setdefault(test.operator, []).append(test.name)
    return CoverageReport(
        backends=tuple(post.info for post in posts),
        suite="onnx-node-tests",
        problems=tuple(missing_backends(posts, backends)),
        operators=tuple(
            OperatorCoverage(
                graph=None,
                **structs.asdict(operator),
                count=len(group),
                results={p.info.id: _summary(group, results.get(p.info.id)) for p in posts},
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
    team: Team, cache: ResultCache, posts: Sequence[Post], suite: str, tests: Sequence[NodeTest]
) -> dict[str, dict[str, OperatorResult]]:
    """By column and test. They are kept at each step, so that an interrupted run resumes."""
    found: dict[str, dict[str, OperatorResult]] = {}
    kept: dict[str, dict[str, OperatorResult]] = {}
    keys: dict[str, object] = {}
    steps: list[tuple[Post, Sequence[NodeTest]]] = []
    tasks = []
    for post in posts:
        id = post.info.id
        keys[id] = ["node tests", suite, code_stamp(__name__), sorted(set(post.stamps.values()))]
        kept[id] = (post.is_cached and cache.get(keys[id], dict[str, OperatorResult])) or {}
        found[id] = dict(kept[id])
        waiting = [test for test in tests if test.name not in found[id]]
        for start in range(0, len(waiting), _TESTS_IN_A_STEP):
            steps.append((post, step := waiting[start : start + _TESTS_IN_A_STEP]))
            doing = f"running ONNX's tests on {id}: {start:,} of {len(waiting):,}"
            tasks.append(Task(id, partial(_step, doing, post, step), post.columns))

    def keep(number: int, answer: list[OperatorResult] | ZooError) -> None:
        post, step = steps[number]
        id, column = post.info.id, next(iter(post.columns.values()))
        if isinstance(answer, ZooError):
            found[id] |= {t.name: OperatorResult("unknown", explanation(answer)) for t in step}
            return
        results = {test.name: result for test, result in zip(step, answer, strict=True)}
        found[id] |= results
        kept[id] |= {name: result for name, result in results.items() if column.may_keep(result)}
        cache.put(keys[id], kept[id])

    team.run(tasks, keep)
    return found


def _step(
    doing: str, post: Post, tests: Sequence[NodeTest], station: Station
) -> list[OperatorResult]:
    progress(doing)
    return station.call(_run_all, post.columns[station.place], tests)


def _run_all(station: Station, column: Column, tests: Sequence[NodeTest]) -> list[OperatorResult]:
    return list(_run_each(station.worker, column, tests))


def _run_each(
    worker: Worker, column: Column, tests: Sequence[NodeTest]
) -> Iterator[OperatorResult]:
    """One result for each test, in order, from as few workers as the crashes allow."""
    from zoo._commands.coverage.node_tests import Judge

    done, is_new = 0, False
    while done < len(tests):
        try:
            judge = worker.hold(f"starting {column.id}", Judge, column.choice)
        except ZooError as error:
            yield from [OperatorResult("unavailable", error.message)] * (len(tests) - done)
            return
        first = done
        try:
            with worker.limited_to(_SECONDS_FOR_A_TEST):
                for test in tests[first:]:
                    result = judge.call(f"running {test.name} on {column.id}", Judge.run, test)
                    yield result
                    done += 1
                    if result.status in BLOCKING and _is_wedged(worker, column):
                        worker.close()
                        break
        except WorkerDied as death:
            # An earlier test may have corrupted the process, so only a crash in a new one counts.
            if (is_new and done == first) or death.status == "timeout":
                yield OperatorResult(death.status, death.cause)
                done += 1
            is_new = True


def _is_wedged(worker: Worker, column: Column) -> bool:
    """After some errors, such as CUDA's illegal address, every later call in the process fails."""
    on_gpu = column.choice.spec.device != "cpu"
    return on_gpu and not describe_backend(worker, column.choice).available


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
