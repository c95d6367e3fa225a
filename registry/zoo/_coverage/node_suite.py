"""`zoo coverage operators`: ONNX's own node tests, on every backend."""

import difflib
from collections.abc import Iterator, Mapping, Sequence

from msgspec import structs

from zoo._coverage.cache import ResultCache, code_stamp
from zoo._coverage.columns import Column, chosen_backends, column_for
from zoo._coverage.examining import is_repeatable
from zoo._coverage.node_suite_cases import NodeTest, Operator, load_suite
from zoo._errors import UsageError, ZooError
from zoo._events import progress
from zoo._host.worker import Worker, WorkerDied
from zoo._report import BLOCKING, CoverageReport, OperatorCoverage, OperatorResult
from zoo._workspace import Workspace

_JUDGE = "zoo._coverage.node_suite_judging:Judge"
_SECONDS_FOR_A_TEST = 20.0
_TESTS_IN_A_STEP = 100
_GRAVEST_FIRST = (*BLOCKING, "unavailable", "unknown", "ok")


def measure_operators(
    workspace: Workspace, names: Sequence[str] | None, backends: Sequence[str] | None
) -> CoverageReport:
    choices, cache = chosen_backends(backends), ResultCache(workspace.store)
    with workspace.worker() as worker:
        columns = [column_for(worker, cache, choice) for choice in choices]
        suite = load_suite(workspace.store, worker)
    tests = suite.tests if names is None else _tests_of(names, suite.tests)
    results = {
        column.id: _results(workspace, cache, column, suite.key, tests)
        for column in columns
        if column.info.available
    }
    groups: dict[Operator, list[str]] = {}
    for test in sorted(tests, key=lambda test: _order(test.operator)):
        groups.setdefault(test.operator, []).append(test.name)
    return CoverageReport(
        backends=tuple(column.info for column in columns),
        suite="onnx-node-tests",
        operators=tuple(
            OperatorCoverage(
                graph=None,
                **structs.asdict(operator),
                count=len(group),
                results={column.id: _summary(group, results.get(column.id)) for column in columns},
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
    workspace: Workspace, cache: ResultCache, column: Column, suite: str, tests: Sequence[NodeTest]
) -> dict[str, OperatorResult]:
    """By the test's name. They are kept at each step, so that an interrupted run resumes."""
    key = ["node tests", suite, code_stamp(_JUDGE), column.key]
    found = cache.get(key, dict[str, OperatorResult]) or {}
    waiting = [test for test in tests if test.name not in found]
    with workspace.worker() as worker:
        running = _run_each(worker, column, waiting)
        for start in range(0, len(waiting), _TESTS_IN_A_STEP):
            progress(f"running ONNX's tests on {column.id}: {start:,} of {len(waiting):,}")
            for test in waiting[start : start + _TESTS_IN_A_STEP]:
                found[test.name] = next(running)
            cache.put(key, {name: one for name, one in found.items() if is_repeatable(one)})
    return found


def _run_each(
    worker: Worker, column: Column, tests: Sequence[NodeTest]
) -> Iterator[OperatorResult]:
    """One result for each test, in order, from as few workers as the crashes allow."""
    done = 0
    while done < len(tests):
        try:
            worker.hold(f"starting {column.id}", _JUDGE, column.choice)
        except ZooError as error:
            yield from [OperatorResult("unavailable", error.message)] * (len(tests) - done)
            return
        first = done
        try:
            with worker.limited_to(_SECONDS_FOR_A_TEST):
                for test in tests[first:]:
                    yield worker.ask(f"running {test.name} on {column.id}", "run", test)
                    done += 1
        except WorkerDied as death:
            # An earlier test may have corrupted the process, so only a crash in a new one counts.
            if done == first or death.status == "timeout":
                yield OperatorResult(death.status, death.cause)
                done += 1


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
