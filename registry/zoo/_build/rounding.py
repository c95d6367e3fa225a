"""Building a variant, with more of its layers in higher precision until it holds its floor."""

import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec import structs

from zoo._base.errors import VerificationError
from zoo._base.events import progress
from zoo._build.precision import PrecisionCheck, TooCoarse
from zoo._build.resolve import Order
from zoo._build.transform import passes_after, transform_by
from zoo._plugins.choice import Choice, choose
from zoo._store.disk import flush_ahead
from zoo._store.record import Record
from zoo._types.model import Accuracy, shown_accuracy
from zoo._types.specs import PassSpec

Passes = Sequence[Choice[PassSpec]]

_LARGEST_SHARE = 0.95
"""Of its parent's size. What holds its floor only beyond that is no variant."""


def round_until_it_holds(
    check: PrecisionCheck, order: Order, exact: Record, folder: Path
) -> Record:
    """The passes as they were asked for, and then with each of their fallbacks."""
    entry = order.job.entry
    asked = passes_after(exact, entry)
    misses: list[tuple[Record, TooCoarse]] = []
    for number, passes in enumerate([asked, *_fallbacks(asked)]):
        if misses:
            reached = shown_accuracy(misses[-1][1].accuracy)
            progress(f"{reached} misses the floor, so trying {_spelt(passes)}")
        here = folder.with_name(f"{folder.name}-{number}")
        draft, spent = transform_by(check.workspace, order, exact, entry, passes, here)
        if misses and draft.model.size > _LARGEST_SHARE * exact.model.size:
            break
        if not any(draft.model.digest == missed.model.digest for missed, _ in misses):
            flush_ahead(here)
            try:
                record = check.of_variant(draft, exact, spent)
            except TooCoarse as miss:
                misses.append((draft, miss))
            else:
                first = misses[0] if misses else None
                return (
                    _with_its_cost(record, passes, first[0], first[1].accuracy) if first else record
                )
        shutil.rmtree(here, ignore_errors=True)
    (_, failure), (_, last) = misses[0], misses[-1]
    further = f". With more layers in higher precision, it has {shown_accuracy(last.accuracy)}"
    raise VerificationError(failure.message + further * (len(misses) > 1), failure.hint)


def _fallbacks(passes: Passes) -> Iterator[Passes]:
    """Several passes fall back together, and one that has run out stays at its last."""
    ladders = [[choice, *_fallbacks_of(choice)] for choice in passes]
    for rung in range(1, max(map(len, ladders), default=0)):
        yield [ladder[min(rung, len(ladder) - 1)] for ladder in ladders]


def _fallbacks_of(choice: Choice[PassSpec]) -> list[Choice[PassSpec]]:
    spec = choice.spec
    rungs = [choose(PassSpec, f"{spec.name}:{options}").options for options in spec.fallbacks]
    if any(key in choice.options for options in rungs for key in options):
        return []
    return [Choice(spec, {**choice.options, **options}) for options in rungs]


def _with_its_cost(record: Record, passes: Passes, first: Record, missed: Accuracy) -> Record:
    model = record.model
    cost = (
        f"at first it missed its floor, with {shown_accuracy(missed)}, so it is built as by "
        f"{_spelt(passes)}, which adds {(model.size - first.model.size) / 1e6:.3g} MB"
    )
    return structs.replace(record, model=structs.replace(model, notes=(*model.notes, cost)))


def _spelt(passes: Passes) -> str:
    return " ".join(f"--pass {choice}" for choice in passes)
