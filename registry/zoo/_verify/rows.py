"""The measure of a graph with no task: the cosine of its outputs, and each row's best class."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from zoo._runtime.datum import Datum
from zoo._types.kv_cache import as_input
from zoo._types.measures import Figure, Findings
from zoo._verify.accuracy import Tally, blurs, differing_labels
from zoo._verify.intervals import Interval, bootstrap
from zoo._verify.observation import Seen

_NAMES_OF_SCORES = ("logit", "prob", "score", "class")
_NEAR = 0.05
"""Where a row chooses nothing, the relative error up to which it counts as the same."""
_VALUES_SHOWN = 6
_ROWS_FOR_A_SPREAD, _LEAST_SPREAD = 8, 1e-3


@dataclass(frozen=True)
class _Row:
    seen: Seen
    choices: int
    alike: int
    error: float
    expected: tuple[str, ...]
    found: tuple[str, ...]


class Rows:
    """Keeps a few numbers for each row, however large its outputs are."""

    def __init__(self, floor: float | None) -> None:
        self.tally = Tally(joined=True)
        self._floor, self._rows = floor, list[_Row]()
        self._sums: dict[str, list[tuple[float, float, float]]] = defaultdict(list)
        self._totals: dict[str, np.ndarray | None] = {}
        """The sum of each output's rows. None once they differ in size."""
        self._kind: str | None = None
        self._scores: str | None = None
        """The output that the classes come from, if it is sure to hold scores."""
        self._where = ""

    def add(self, seen: Seen, outputs: Mapping[str, Any]) -> None:
        if self.tally.broken:
            return
        self.tally.add(seen.kept, outputs)
        if self.tally.broken:
            self._where = f", at {seen.datum.place}"
            return
        arrays = {
            name: (value, np.asarray(outputs[name]))
            for name, value in seen.kept.items()
            if isinstance(value, np.ndarray) and value.size and as_input(name) == name
        }
        given = [np.shape(each)[:1] for each in (seen.datum.inputs or {}).values()]
        sizes = {*given[:1], *(wanted.shape[:1] for wanted, _ in arrays.values())}
        count = size[0] if len(sizes) == 1 and (size := sizes.pop()) else 1
        for at in range(count):
            place = seen.datum.place + f", row {at + 1}" * (count > 1)
            row = slice(at, at + 1) if count > 1 else ...
            pairs = {name: (wanted[row], got[row]) for name, (wanted, got) in arrays.items()}
            self._add_row(replace(seen, datum=Datum(place), kept=None), pairs)

    def cosine(self) -> tuple[float, Interval]:
        """Of the output with the lowest, over all the rows."""
        lowest, name = self.tally.lowest()
        if not (sums := np.array(self._sums[name])).size:
            return lowest, (lowest, lowest)

        def cosine(rows: np.ndarray) -> float:
            wanted, got, both = sums[rows].sum(axis=0)
            return float(both / np.sqrt(wanted * got)) if wanted * got else float(wanted == got)

        low, high = bootstrap(cosine, len(sums))
        return lowest, (min(low, lowest), min(max(high, lowest), 1.0))

    def findings(self) -> Findings:
        rows = self._rows
        shares = [row.alike / max(row.choices, 1) for row in rows]
        same = [row.alike == row.choices if row.choices else row.error <= _NEAR for row in rows]
        return Findings(
            figures=[Figure(self._kind, shares, [r.choices for r in rows])] if self._kind else [],
            same=same,
            distances=[(r.error + (not s)) / 2 for r, s in zip(rows, same, strict=True)],
        )

    def flaw(self) -> str | None:
        if self.tally.broken or self._floor is None:
            return self.tally.broken and self.tally.broken + self._where
        count = sum(row.choices for row in self._rows)
        other = count - sum(row.alike for row in self._rows)
        if self._scores and differing_labels(other, count, self._floor):
            return f"{self._scores} has another best class in {other:,} of {count:,} places"
        return self.tally.flaw(self._floor) or self._blurred(self._floor)

    def _blurred(self, floor: float) -> str | None:
        """Prices that are all near 300,000 have a fine cosine to any constant."""
        for name, total in self._totals.items():
            if total is not None and (count := len(self._sums[name])) >= _ROWS_FOR_A_SPREAD:
                wanted, got, both = np.sum(self._sums[name], axis=0)
                squares = (wanted + got - 2 * both, wanted - total @ total / count)
                error, spread = np.sqrt(np.clip(squares, 0, None))
                if spread > _LEAST_SPREAD * np.sqrt(wanted) and blurs(error, spread, floor):
                    return f"{name} is off by {error / spread:.0%} of how it varies between rows"
        return None

    def described(self, at: int) -> tuple[Seen, tuple[str, ...], tuple[str, ...]]:
        row = self._rows[at]
        return row.seen, row.expected, row.found

    def _add_row(self, seen: Seen, pairs: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> None:
        reals = {name: pair for name, pair in pairs.items() if "float" in pair[0].dtype.name}
        error = 0.0
        for name, pair in reals.items():
            usable = np.isfinite(pair[0])
            wanted, got = (each[usable].astype(np.float64) for each in pair)
            self._sums[name].append((wanted @ wanted, got @ got, wanted @ got))
            total = self._totals.get(name, 0 * wanted)
            if total is None or total.shape != wanted.shape:
                self._totals[name] = None
            else:
                self._totals[name] = total + wanted
            gap = float(np.linalg.norm(got - wanted)) / max(float(np.linalg.norm(wanted)), 1e-6)
            error = max(error, min(gap, 1.0))
        chosen = {name: pair for name, pair in pairs.items() if pair[0].dtype.kind in "biuOSUT"}
        if chosen:
            self._kind = "same_label"
        elif scores := self._classes_in(reals):
            self._kind = "same_class"
            wanted, got = (each.argmax(axis=-1) for each in reals[scores])
            chosen = {f"the best of {scores}": (wanted, got)}
        shown = [*chosen.items(), *reals.items()][:3]
        expected, found = (tuple(_line(n, pair[side]) for n, pair in shown) for side in (0, 1))
        choices = sum(wanted.size for wanted, _ in chosen.values())
        alike = sum(int((wanted == got).sum()) for wanted, got in chosen.values())
        self._rows.append(_Row(seen, choices, alike, error, expected, found))

    def _classes_in(self, reals: Mapping[str, tuple[np.ndarray, np.ndarray]]) -> str | None:
        """An output of scores, or else any with one vector for a row, which may be of scores."""
        wide = {name: v for name, (v, _) in reals.items() if v.ndim and v.shape[-1] > 1}
        for name, values in wide.items():
            sums_to_one = values.min() >= 0 and np.allclose(values.sum(axis=-1), 1, atol=1e-3)
            is_named = any(word in name.lower() for word in _NAMES_OF_SCORES)
            if values.ndim <= 3 and (is_named or sums_to_one):
                self._scores = name
                return name
        return next((name for name, values in wide.items() if values.ndim <= 2), None)


def _line(name: str, values: np.ndarray) -> str:
    first = values.ravel()[:_VALUES_SHOWN].tolist()
    texts = [f"{each:.4g}" if isinstance(each, float) else str(each)[:60] for each in first]
    return f"{name}: {' '.join(texts)}" + " ..." * (values.size > _VALUES_SHOWN)
