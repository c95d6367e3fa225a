"""How far a contender's outputs are from the expected ones. Runs in a worker."""

import pickle
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from zoo._accuracy.floors import floor_of, is_coarse
from zoo._accuracy.similarity import Tally
from zoo._benchmarking.timing import Contender, Deviation, Expected
from zoo._model import GraphInfo
from zoo._verification.case_files import case_inputs, case_outputs
from zoo._verification.case_index import read_index
from zoo._verification.checking import compare_case
from zoo._verification.compare import Comparison, compare, worst

Values = Mapping[str, Any]
_Run = Callable[[str, Values], Values]
_Results = Iterator[tuple[Values, Values, Comparison]]


def deviation_from(
    expected: Expected,
    contender: Contender,
    precision: str | None,
    inputs: Mapping[str, Values],
    run: _Run,
) -> Deviation | None:
    """`precision` is the backend's own."""
    if expected.cases is not None:
        results = _on_cases(expected.cases, contender, run)
    else:
        assert expected.outputs is not None
        results = _on_inputs(expected.outputs, contender, inputs, run)
    tally, comparisons, has_whole = Tally(), [], False
    for wanted, outputs, comparison in results:
        tally.add(wanted, outputs)
        comparisons.append(comparison)
        has_whole |= bool(wanted)
    if not comparisons:
        return None
    max_error = max(comparison.max_error for comparison in comparisons)
    cosine = tally.lowest()[0] if has_whole else None
    floors = [expected.floor] if expected.floor is not None else []
    floors += [floor_of([precision])] if precision and is_coarse(precision) else []
    if floors and has_whole:
        return Deviation(max_error, cosine, tally.accuracy(min(floors), "").flaw, approximate=True)
    return Deviation(max_error, cosine, worst(comparisons).difference)


def compare_outputs(graph: GraphInfo, wanted: Values, outputs: Values) -> Comparison:
    each = [compare(n, value, outputs.get(n), 0.0, graph.precision) for n, value in wanted.items()]
    return Comparison(max((c.max_error for c in each), default=0.0), worst(each).difference)


def _on_inputs(
    path: Path, contender: Contender, inputs: Mapping[str, Values], run: _Run
) -> _Results:
    with path.open("rb") as file:
        by_graph = pickle.load(file)
    for graph in contender.graphs:
        wanted, outputs = by_graph[graph.name], run(graph.name, inputs[graph.name])
        yield wanted, outputs, compare_outputs(graph, wanted, outputs)


def _on_cases(folder: Path, contender: Contender, run: _Run) -> _Results:
    backend = contender.backend.spec.name
    usable = [c for c in read_index(folder) if not c.transient and not c.is_word_of(backend)]
    for graph in contender.graphs:
        names = {output.name for output in graph.outputs}
        cases = [c for c in usable if c.graph == graph.name and c.samples.keys() <= names]
        for case in cases:
            wanted, outputs = case_outputs(folder, case), run(graph.name, case_inputs(folder, case))
            yield wanted, outputs, compare_case(case, wanted, outputs, cases)
