"""Narrowing a failure down to one node, in a number of runs that is logarithmic in the graph."""

import shutil
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar, TypeVarTuple

from zoo._base.events import progress
from zoo._commands.diff.pieces import Pieces, probe_outputs
from zoo._plugins.choice import Choice
from zoo._probes.probe import Probe
from zoo._store.cases import read_index
from zoo._types.results import DiffNode, Status
from zoo._types.specs import BackendSpec
from zoo._verify.check import Outcome, check
from zoo._worker.worker import Held, Worker

_NOISE_MARGIN = 10

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


@dataclass(frozen=True)
class Culprit:
    node: DiffNode
    probe: Probe
    """The smallest graph that was seen to fail."""
    outcome: Outcome
    nodes: int = 1
    inherited: bool = False
    """The node is right for its inputs, whose noise has added up on the way."""
    symbolic: bool = False
    """It fails only where sizes are symbolic."""


class Bisection:
    """`tracer` holds the `Pieces` of the graph, and `runner` runs them on the backend."""

    def __init__(
        self, tracer: Held[Pieces], runner: Worker, backend: Choice[BackendSpec], folder: Path
    ) -> None:
        self._tracer, self._runner, self._backend, self._folder = tracer, runner, backend, folder
        self._symbolic = False
        self.runs = 0

    def find(self, status: Status, has_symbolic_sizes: bool) -> Culprit | None:
        """`status` is how the whole model failed. Fixed sizes give the plainer repro."""
        wrong_numbers = status == "mismatch"
        modes = (False, True) if has_symbolic_sizes else (False,)
        for self._symbolic in modes:
            culprit = self._faulty_node(None, wrong_numbers)
            # A node that a runtime refuses only when it stands alone explains no wrong number.
            if culprit is not None and (culprit.outcome.status == "mismatch") >= wrong_numbers:
                return culprit
        for self._symbolic in modes:
            if (culprit := self._faulty_span()) is not None:
                return culprit
        return None

    def _faulty_node(self, parent: int | None, taken_only: bool) -> Culprit | None:
        """The first node that fails on the reference's own values."""

        def passes(numbers: Sequence[int]) -> bool:
            return self._run(self._cut(Pieces.each_alone, numbers, taken_only)).matched

        numbers = self._ask(Pieces.children, parent)
        if not numbers or passes(numbers):
            return None
        while len(numbers) > 1:
            first, second = numbers[: len(numbers) // 2], numbers[len(numbers) // 2 :]
            numbers = second if passes(first) else first
        if (inner := self._faulty_node(numbers[0], taken_only)) is not None:
            return inner
        place = (numbers[0], self._fresh("found"))
        probes = (
            [self._ask(Pieces.symbolic_probe, *place)]
            if self._symbolic
            else self._ask(Pieces.probes, *place)
        )
        for probe in filter(None, probes):
            if not (outcome := self._run(probe)).matched:
                node = self._ask(Pieces.describe, numbers[0])
                return Culprit(node, probe, outcome, symbolic=self._symbolic)
        return None

    def _faulty_span(self) -> Culprit | None:
        """Every node is right by itself: the fault is in how they combine, or it is noise."""
        numbers = self._ask(Pieces.children, None)
        if (first := self._span_past(numbers, 0.0)) is None or not first[0].inherited:
            return first and first[0]
        # Noise reached the tolerance that early, so this much at the end would be no surprise.
        noise = _NOISE_MARGIN * len(numbers) / first[1]
        later = self._span_past(numbers, noise)
        return first[0] if later is None or later[0].inherited else later[0]

    def _span_past(self, numbers: Sequence[int], limit: float) -> tuple[Culprit, int] | None:
        """The first span that is off by over `limit` tolerances, and how far in it ends."""

        def fails(span: Sequence[int], wanted: Sequence[str] | None = None) -> bool:
            outcome = self._run(self._cut(Pieces.span, span, wanted))
            return not outcome.matched and (outcome.status != "mismatch" or outcome.excess > limit)

        if not fails(numbers):
            return None
        end = bisect_left(range(len(numbers) - 1), True, key=lambda n: fails(numbers[: n + 1]))
        prefix = numbers[: end + 1]
        node = self._ask(Pieces.describe, prefix[-1])
        wanted: list[str] | None = [output.name for output in node.outputs]
        if not fails(prefix, wanted):
            wanted = None
        size = 1 + bisect_left(range(1, end + 1), True, key=lambda n: fails(prefix[-n:], wanted))
        probe = self._cut(Pieces.span, prefix[-size:], wanted, into="found")
        outcome = self._run(probe)
        inherited = outcome.status == "mismatch" and end > 0 and self._inherits(prefix)
        return Culprit(node, probe, outcome, size, inherited, self._symbolic), len(prefix)

    def _inherits(self, prefix: Sequence[int]) -> bool:
        before, after = (
            self._outputs(self._cut(Pieces.span, span, None)) for span in (prefix[:-1], prefix)
        )
        return bool(self._ask(Pieces.inherits_its_error, prefix[-1], before, after))

    def _run(self, probe: Probe) -> Outcome:
        self.runs += 1
        progress(f"narrowing it down on {self._backend}")
        if not probe.graphs[0].outputs:
            return Outcome(status="ok", backend=str(self._backend))
        return check(
            self._runner, self._backend, probe.graphs, probe.cases, read_index(probe.cases)
        )

    def _outputs(self, probe: Probe) -> dict[str, Any]:
        self.runs += 1
        return dict(
            self._runner.call(f"running on {self._backend}", probe_outputs, self._backend, probe)
        )

    def _cut(
        self,
        method: Callable[[Pieces, Sequence[int], Path, bool, T], Probe],
        numbers: Sequence[int],
        more: T,
        into: str = "piece",
    ) -> Probe:
        return self._ask(method, numbers, self._fresh(into), self._symbolic, more)

    def _fresh(self, name: str) -> Path:
        shutil.rmtree(self._folder / name, ignore_errors=True)
        return self._folder / name

    def _ask(self, method: Callable[[Pieces, *Ts], T], *arguments: *Ts) -> T:
        return self._tracer.call("cutting the graph", method, *arguments)
