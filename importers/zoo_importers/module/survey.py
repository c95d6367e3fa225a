"""Finding the sizes that a module takes, and a trace that is right at each.

The guards of the traces so far divide all sizes into regions, inside which the module takes one way
through its code. The module is run in each. Where it runs code that no trace has seen, or no trace
gives its answer, it is traced again, and that trace's guards divide the sizes further.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy

from zoo.plugin import DimRange, ZooError, note, progress
from zoo_importers._calls.runner import Example, Runner
from zoo_importers._calls.trees import Tree, slots
from zoo_importers.module.calling import are_close
from zoo_importers.module.guards import Guard, as_text, holds
from zoo_importers.module.paths import Way, way_taken
from zoo_importers.module.traces import Trace, Tracer

Point = tuple[int, ...]
"""A size for each dimension."""
Array = np.ndarray[Any, Any]

_MOST_TRACES = 10
_DENSE, _WINDOW, _LARGEST_STEP = 4200, 256, 256
_LONGEST_RUN, _MOST_RUN_ELEMENTS, _MOST_TRACED_ELEMENTS = 2100, 2**21, 2**30
_MIXED_POINTS, _MOST_MIXED_REGIONS, _MOST_PROOFS = 20_000, 48, 32


@dataclass
class _Visit:
    """The module at one point."""

    way: Way | None
    """None if it refuses these sizes."""
    is_right: dict[Trace, bool] = field(default_factory=dict)


@dataclass
class _Region:
    truths: Array
    """Of each guard."""
    members: Array
    """Places among all points, the cheapest first."""
    is_swept: bool
    """It lies on a line through a point that was traced, or through the example."""
    is_judged: bool = False
    points: Sequence[Point] = ()
    """Those that stand for it."""
    right: frozenset[Trace] | None = None
    """The traces that serve it. None if the module refuses it."""


class Survey:
    def __init__(self, tracer: Tracer, runner: Runner, example: Example) -> None:
        self._tracer, self._runner, self._example = tracer, runner, example
        self._dims, self._home = list(example.sizes), tuple(example.sizes.values())
        self._visits: dict[Point, _Visit] = {}
        self._failures: dict[Point, ZooError] = {}
        self.fixed: set[str] = set()
        """The dimensions that would need a trace for each size."""
        self._seen: set[int] = set()
        self._traces: list[Trace] = []
        self._regions: list[_Region] = []
        self._points: Array = np.array([self._home])
        self._guards: list[Guard] = []
        self._add(self._start())
        self.random_operator = self._traces[0].random_operator
        self.ranges: dict[str, DimRange] = {}
        self.conditions: list[Guard] = []
        while self._dims and (point := self._round()) is not None:
            try:
                self._add(point)
            except ZooError as error:
                self._failures[point] = error
        if self._dims:
            self._settle()

    def branches(self) -> list[tuple[Guard, Trace]]:
        """The first whose condition holds is right. The last one's always holds."""
        ways: dict[Trace, list[Guard]] = {}
        for conditions, trace in self._tree(self._served(), []):
            ways.setdefault(trace, []).append(sympy.And(*conditions))
        return [(sympy.Or(*conditions), trace) for trace, conditions in ways.items()]

    def proofs(self, doubts: Sequence[Guard]) -> Sequence[Mapping[str, int]]:
        """The example's sizes, some for each trace and for each side of each guard, and some at
        which each of `doubts` fails."""
        found, had = [self._home], set[object]()
        inside = self._points[self._are_in(self._points)]
        for guard in doubts:
            failing = inside[~self._all_hold([guard], inside)]
            cheapest = failing[np.argsort(failing.prod(axis=1, dtype=float))[:1]]
            found += filter(self._may_run, map(tuple, cheapest.tolist()))
        for region in self._served():
            sides = {region.right, *enumerate(region.truths.tolist())}
            points = [one for one in region.points if self._is_in(one) and self._may_run(one)]
            if points and not sides <= had:
                found.append(points[-1])
                had |= sides
        return [self._sizes(point) for point in dict.fromkeys(found)][:_MOST_PROOFS]

    def _start(self) -> Point:
        """torch takes a size of 1 as fixed."""
        point = self._home
        for axis in range(len(point)):
            larger = (_with(point, axis, size) for size in (2, 3, 4) if point[axis] == 1)
            point = next(filter(self._takes, larger), point)
        return point

    def _right_trace(self, point: Point, *, as_written: bool) -> Trace:
        trace = self._tracer.trace(self._sizes(point), as_written=as_written)
        if self._may_run(point) and not self._visit(point, [trace]).is_right[trace]:
            raise ZooError(
                f"what `torch.export` records of {self._tracer.name} does not give its answer",
                "look for code that acts otherwise while it is exported, or that uses numpy",
            )
        return trace

    def _add(self, point: Point) -> None:
        try:
            self._traces.append(self._right_trace(point, as_written=False))
        except ZooError:
            self._traces.append(self._right_trace(point, as_written=True))
        self._seen |= self._steps(point)
        # A loop over a size would need a trace for each.
        for axis, dim in enumerate(self._dims):
            above_one = [one for one in self._traces if one.sizes[dim] > 1]
            is_tied = all(self._is_tied(one, axis) for one in above_one)
            if is_tied and len({one.sizes[dim] for one in above_one}) > 2:
                self.fixed.add(dim)

    def _is_tied(self, trace: Trace, axis: int) -> bool:
        point = tuple(trace.sizes.values())
        others = np.array([_with(point, axis, point[axis] + more) for more in (1, 2, 64)])
        return not self._all_hold(trace.needs, others).any()

    def _round(self) -> Point | None:
        """Judges the regions, and gives the point to trace next."""
        self._divide()
        wanted: list[Point] = []
        for region in self._regions:
            if region.is_swept:
                wanted += self._judge(region)
        self.conditions = self._ties()
        self.ranges = {dim: self._range(axis) for axis, dim in enumerate(self._dims)}
        if not wanted:
            for region in self._mixed():
                wanted += self._judge(region)
        return max(wanted, key=self._promise, default=None)

    def _mixed(self) -> list[_Region]:
        """Some of those where several sizes differ from every trace's. There may be thousands."""
        inside = self._are_in(self._points)
        regions = [one for one in self._regions if not one.is_swept and inside[one.members].any()]
        regions.sort(key=lambda one: self._points[one.members[0]].prod(dtype=float))
        cheap = [one for one in regions if self._may_run(tuple(self._points[one.members[0]]))]
        spacing = min(4, 1 + len(cheap) // _MOST_MIXED_REGIONS)
        return cheap[::spacing][:_MOST_MIXED_REGIONS]

    def _ties(self) -> list[Guard]:
        """The guards on several sizes at once that the module insists on."""
        judged = [one for one in self._regions if one.is_judged]
        home = self._truths(self._guards, np.array([self._home]))[0]
        ties = []
        for at, guard in enumerate(self._guards):
            against = [one for one in judged if not one.truths[at]]
            is_needed = against and all(one.right is None for one in against)
            # Elsewhere a refusal may have another cause.
            is_shown = any((home & ~one.truths).sum() == 1 for one in against)
            if home[at] and len(guard.free_symbols) > 1 and is_needed and is_shown:
                ties.append(guard)
        return [guard for guard in ties if as_text(guard)]

    def _are_untied(self, points: Array) -> Array:
        """Where an inequality between sizes refuses them, so that no range has to."""
        bounds = [
            guard
            for guard in self.conditions
            if guard.is_Relational and guard.rel_op not in ("==", "!=")
        ]
        return ~self._all_hold(bounds, points)

    def _promise(self, point: Point) -> tuple[int, int, int]:
        return -point.count(1), len(self._steps(point) - self._seen), -math.prod(point)

    def _steps(self, point: Point) -> set[int]:
        visit = self._visits.get(point)
        return visit.way.steps if visit and visit.way else set()

    def _divide(self) -> None:
        home = dict(self._example.sizes)
        pins = [sympy.Eq(sympy.Symbol(dim, integer=True), home[dim]) for dim in self.fixed]
        self._guards = list(
            dict.fromkeys([*pins, *(g for one in self._traces for g in one.guards)])
        )
        numbers = {int(abs(n)) for guard in self._guards for n in guard.atoms(sympy.Number)}
        far = {
            *(2**power for power in range(13, 25)),
            *(n for n in numbers if _DENSE < n < 2**31),
            *(n for n in self._home if n > _DENSE),
        }
        windows = (np.arange(size - _WINDOW, size + _WINDOW) for size in far)
        self._line = line = np.unique(np.concatenate([np.arange(1, _DENSE), *windows]))
        bases = dict.fromkeys([self._home, *(tuple(one.sizes.values()) for one in self._traces)])
        sweeps = []
        for base in bases:
            for axis in range(len(base)):
                sweeps.append(np.tile(base, (len(line), 1)))
                sweeps[-1][:, axis] = line
        swept = len(sweeps) * len(line)
        random = np.random.default_rng(0)
        shape = (_MIXED_POINTS, len(self._dims))
        scales = random.choice([3, 64, 64, 64, 512, _DENSE], shape)
        mixed = random.integers(1, scales, endpoint=True)
        # Rounded sizes and equal ones are rare by chance, and common in conditions.
        rounded = -(-mixed // (steps := 2 ** random.integers(0, 7, shape))) * steps
        alike = np.where(random.random(shape) < 0.7, rounded[:, :1], self._home)
        points = np.concatenate([*sweeps, mixed, rounded, alike])
        for axis, dim in enumerate(self._dims):
            if dim in self.fixed:
                points[:, axis] = home[dim]
        self._points = points
        truths = self._truths(self._guards, points)
        packed = np.ascontiguousarray(np.packbits(truths, axis=1))
        _, self._labels = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_inverse=True)
        order = np.lexsort((points.max(axis=1), points.prod(axis=1, dtype=float), self._labels))
        groups = np.split(order, np.cumsum(np.bincount(self._labels))[:-1])
        self._regions = [_Region(truths[one[0]], one, one.min() < swept) for one in groups]

    def _judge(self, region: _Region) -> list[Point]:
        """Gives a point of it to trace, if it needs one and may have one."""
        members, region.is_judged = self._points[region.members], True
        costs = members.prod(axis=1, dtype=float)
        # At the least sizes, different ways may happen to give one answer.
        larger = np.searchsorted(costs, costs[0] * 2.5, side="right") - 1
        cheapest, *others = (tuple(members[at].tolist()) for at in (0, larger))
        exact = {one for one in self._traces if self._all_hold(one.guards, members[:1])[0]}
        if self._may_run(cheapest):
            usual = members[min(int(np.searchsorted(costs, math.prod(self._home))), len(costs) - 1)]
            tries = list(filter(self._may_run, dict.fromkeys([cheapest, *others])))
            region.points = list(filter(self._takes, tries)) or [
                one for one in [tuple(usual.tolist())] if self._may_run(one) and self._takes(one)
            ]
            if not region.points:
                return []
            visits = [self._visit(point, self._traces) for point in region.points]
            right = {one for one in self._traces if all(visit.is_right[one] for visit in visits)}
            is_known = exact or all(self._steps(point) <= self._seen for point in region.points)
            region.right = frozenset(right if is_known else ())
        else:
            region.points, region.right = [cheapest], frozenset(exact)
        point = region.points[-1]
        is_hopeless = exact or any(one in self._failures for one in region.points)
        is_spent = len(self._traces) + len(self._failures) >= _MOST_TRACES
        if self._elements(point) > _MOST_TRACED_ELEMENTS and not exact:
            region.right = None
            return []
        return [] if region.right or is_hopeless or is_spent else [point]

    def _range(self, axis: int) -> DimRange:
        """The most sizes that are evenly spaced, include the example's, and are all served."""
        line, home = self._line, self._home[axis]
        is_served = np.array([bool(region.right) for region in self._regions])
        sweep = slice(axis * len(line), (axis + 1) * len(line))
        served = is_served[self._labels[sweep]] | self._are_untied(self._points[sweep])
        best, most = DimRange(home, home), 1
        for step in range(1, _LARGEST_STEP + 1) if self._dims[axis] not in self.fixed else ():
            on = (line - home) % step == 0
            sizes, bad = line[on], line[on & ~served]
            below, above = bad[bad < home].max(initial=0), bad[bad > home].min(initial=2**62)
            sizes = sizes[(below < sizes) & (sizes < above)]
            if len(sizes) > most:
                high = int(sizes[-1]) if above < 2**62 else None
                best, most = DimRange(int(sizes[0]), high, step), len(sizes)
        return best

    def _settle(self) -> None:
        home = self._regions[self._labels[np.searchsorted(self._line, self._home[0])]]
        if not home.right:
            raise next(iter(self._failures.values()), None) or ZooError(
                f"no trace of {self._tracer.name} is right at the example's sizes and their like",
                "fix its sizes, by declaring its inputs with numbers",
            )
        self.conditions += [guard for guard in self._ties() if guard not in self.conditions]
        unserved = [region for region in self._regions if region.right == frozenset()]
        for region in unserved:
            for axis in reversed(range(len(self._dims))):
                points = self._points[region.members]
                if (points[self._are_in(points), axis] != self._home[axis]).any():
                    self.ranges[self._dims[axis]] = DimRange(self._home[axis], self._home[axis])
        for axis, dim in enumerate(self._dims):
            self.ranges[dim] = self._as_the_module_takes(axis)
        ties, self.conditions = self.conditions, []
        inside = self._points[self._are_in(self._points)]
        self.conditions = [guard for guard in ties if not self._all_hold([guard], inside).all()]
        if unserved:
            failures = (error.message for error in self._failures.values())
            why = next(failures, "its code takes too many ways, by the sizes")
            note(f"sizes that the graph cannot serve are refused: {why}")

    def _as_the_module_takes(self, axis: int) -> DimRange:
        """No guard tells of some limits, such as the end of a table of positions."""
        valid, home = self.ranges[self._dims[axis]], self._home[axis]
        least = tuple(self.ranges[dim].low for dim in self._dims)
        base = _with(least, axis, home) if self._takes(_with(least, axis, home)) else self._home

        def takes(point: Point) -> bool:
            return bool(self._are_untied(np.array([point]))[0]) or self._takes(point)

        def last_taken(end: int) -> int:
            good, bad = home, end
            if takes(_with(base, axis, end)) or takes(_with(self._home, axis, end)):
                return end
            while (middle := valid.nearest((good + bad) // 2)) not in (good, bad):
                good, bad = (middle, bad) if takes(_with(base, axis, middle)) else (good, middle)
            return good

        far = valid.nearest(max(_LONGEST_RUN - valid.step, home))
        while far > home and not self._may_run(_with(base, axis, far)):
            far = valid.nearest(max(home, min(far // 2, far - valid.step)))
        high = last_taken(far)
        return DimRange(last_taken(valid.low), valid.high if high == far else high, valid.step)

    def _served(self) -> list[_Region]:
        inside = self._are_in(self._points)
        return [one for one in self._regions if one.right and inside[one.members].any()]

    def _tree(
        self, regions: Sequence[_Region], path: list[Guard]
    ) -> Iterator[tuple[list[Guard], Trace]]:
        def misses(some: Sequence[_Region], trace: Trace) -> int:
            return sum(trace not in (region.right or ()) for region in some)

        def best(some: Sequence[_Region]) -> Trace:
            """Of equals, the one that assumes the fewest equalities."""
            return min(
                self._traces,
                key=lambda one: (
                    misses(some, one),
                    sum(isinstance(guard, sympy.Eq) for guard in one.guards),
                ),
            )

        if not misses(regions, best(regions)):
            yield path, best(regions)
            return
        splits = [
            (guard, [[one for one in regions if one.truths[at] == side] for side in (True, False)])
            for at, guard in enumerate(self._guards)
        ]
        guard, (true, false) = min(
            (split for split in splits if all(split[1])),
            key=lambda split: (
                sum(misses(half, best(half)) for half in split[1]),
                sympy.count_ops(split[0]),
            ),
        )
        yield from self._tree(true, [*path, guard])
        yield from self._tree(false, [*path, sympy.Not(guard)])

    def _visit(self, point: Point, traces: Sequence[Trace] = ()) -> _Visit:
        visit = self._visits.get(point)
        untried = [one for one in traces if visit is None or one not in visit.is_right]
        if visit is not None and not untried:
            return visit
        example = replace(self._example, sizes=self._sizes(point))
        values = example.values()
        progress(f"trying {self._tracer.name} at other sizes")
        try:
            with way_taken() as way:
                expected, _ = self._runner.run(values)
        except Exception:
            self._visits[point] = _Visit(None, dict.fromkeys(traces, False))
            return self._visits[point]
        visit = self._visits.setdefault(point, _Visit(way))
        for trace in untried or self._traces:
            traced = self._visits.get(tuple(trace.sizes.values()))
            is_its_own = self._all_hold(trace.guards, np.array([point]))[0]
            may_serve = is_its_own or (traced and traced.way and traced.way.is_like(way))
            visit.is_right[trace] = bool(may_serve) and self._gives(trace, example, expected)
        return visit

    def _gives(self, trace: Trace, example: Example, expected: Tree) -> bool:
        if not self._all_hold(trace.needs, np.array([list(example.sizes.values())]))[0]:
            return False
        try:
            return are_close(trace.run(list(example.tensors().values())), expected)
        except Exception:
            return False

    def _takes(self, point: Point) -> bool:
        return self._visit(point).way is not None

    def _may_run(self, point: Point) -> bool:
        is_short = all(
            n <= max(_LONGEST_RUN, 2 * at) for n, at in zip(point, self._home, strict=True)
        )
        return is_short and self._elements(point) <= max(
            _MOST_RUN_ELEMENTS, 4 * self._elements(self._home)
        )

    def _elements(self, point: Point) -> int:
        example = replace(self._example, sizes=self._sizes(point))
        return sum(math.prod(example.shape(slot)) for slot in slots(example.arguments))

    def _sizes(self, point: Point) -> dict[str, int]:
        return dict(zip(self._dims, point, strict=True))

    def _is_in(self, point: Point) -> bool:
        return bool(self._are_in(np.array([point]))[0])

    def _are_in(self, points: Array) -> Array:
        inside = np.ones(len(points), bool)
        for sizes, valid in zip(points.T, self.ranges.values(), strict=True):
            inside &= (sizes >= valid.low) & ((sizes - valid.low) % valid.step == 0)
            inside &= sizes <= (valid.high or np.inf)
        return inside & self._all_hold(self.conditions, points)

    def _truths(self, guards: Sequence[Guard], points: Array) -> Array:
        sizes = dict(zip(self._dims, points.T.astype(float), strict=True))
        truths = np.ones((len(points), len(guards)), bool)
        for at, guard in enumerate(guards):
            truths[:, at] = holds(guard, sizes)
        return truths

    def _all_hold(self, guards: Sequence[Guard], points: Array) -> Array:
        return np.asarray(self._truths(guards, points).all(axis=1))


def _with(point: Point, axis: int, size: int) -> Point:
    return (*point[:axis], size, *point[axis + 1 :])
