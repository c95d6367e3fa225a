"""Which candidates get a trial.

Every form on every backend would take far too long, so the search narrows as it goes: the parent
on each backend, the fusions on the best two of those, and then the precisions. Timing is cheaper
than measuring accuracy, so only a candidate that is fast enough to win is measured.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from zoo._commands.tune.forms import Passes
from zoo._commands.tune.trials import HOPELESS, OUT_OF_REACH, Trial, finalists, preferred
from zoo._plugins.choice import name_of
from zoo._types.model import DEFAULT_BACKEND

_CLEARLY_SLOWER, _BEYOND_A_FUSION = 1.1, 1.3
_BACKENDS_TO_REWRITE_FOR = 2

Variants = Sequence[str]
"""A pass with its default options, and then with each alternative."""


@dataclass(frozen=True)
class Precision:
    default: str
    alternatives: Sequence[str] = ()
    fallbacks: Sequence[str] = ()
    """Each is more accurate than the one before, and slower."""


class Runner(Protocol):
    def can_build(self, passes: Passes) -> bool:
        """Whether the last pass works, and makes something new of the form before it."""

    def chain(self, passes: Passes) -> Passes:
        """Build those of the passes that work and have work to do, one after the other."""

    def attempt(self, passes: Passes, backend: str, bar: float) -> Trial:
        """Time a candidate briefly, and measure its accuracy unless it takes longer than `bar`."""

    def keep_only(self, forms: Collection[Passes]) -> None:
        """Free the disk that the other forms take."""


def search(
    runner: Runner,
    backends: Sequence[str],
    fusions: Sequence[Variants],
    precisions: Sequence[Precision],
    *,
    apart: Sequence[str] = (),
    named: bool = False,
) -> list[Trial]:
    """`apart` has the fusions that go with no precision.

    With `named`, the user chose the backends, and only a hopeless one is dropped.
    """
    work = _Search(runner)
    for backend in backends:
        work.attempt((), backend)
    # A backend that rounds by itself gains nothing from a rounded graph.
    rounding = [backend for backend in backends if work.attempt((), backend).lossy]
    exact = [backend for backend in backends if backend not in rounding]
    chosen = work.promising(exact, None if named else _BACKENDS_TO_REWRITE_FOR)
    work.fuse(chosen, fusions)
    for backend in rounding:
        work.fuse_as_its_twin(backend, fusions)
    chosen = work.promising(chosen, None)
    work.bases = {backend: base for backend, base in work.bases.items() if backend in chosen}
    for precision in precisions if chosen else ():
        work.round(chosen, precision)
    work.simplify_the_leader({name_of(precision.default) for precision in precisions})
    for fusion in apart if chosen else ():
        work.fuse_apart(chosen, fusion)
    return list(work.trials.values())


class _Search:
    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.trials: dict[tuple[Passes, str], Trial] = {}
        self.bases: dict[str, Passes] = {}
        """For each backend, the fusions that its precisions start from."""

    def attempt(self, passes: Passes, backend: str) -> Trial:
        if (passes, backend) not in self.trials:
            bar = OUT_OF_REACH * self.best
            self.trials[passes, backend] = self.runner.attempt(passes, backend, bar)
        return self.trials[passes, backend]

    @property
    def best(self) -> float:
        return min((t.seconds for t in self.trials.values() if t.holds), default=math.inf)

    @property
    def hopeless(self) -> float:
        """The time past which a backend gets no more work.

        Only exact ones set it, since a backend that trails a rounding one may yet lead in int8.
        """
        exact = (t.seconds for t in self.trials.values() if t.runs and not t.lossy)
        return HOPELESS * min(exact, default=math.inf)

    def promising(self, backends: Sequence[str], most: int | None) -> list[str]:
        """Each with its best options. The passes are written for the default one, so it leads."""
        rivals: dict[str, list[Trial]] = {}
        for (_, backend), trial in self.trials.items():
            if backend in backends and trial.runs and trial.seconds <= self.hopeless:
                rivals.setdefault(name_of(backend), []).append(trial)
        if self.best == math.inf:  # A rewritten graph may yet run where the parent does not.
            return [b for b in backends if self.trials[(), b].fault != "below_floor"][:most]
        ranked = sorted(rivals, key=lambda name: min(t.seconds for t in rivals[name]))
        ranked.sort(key=lambda name: name != DEFAULT_BACKEND)
        return [str(preferred(rivals[name]).backend) for name in ranked[:most]]

    def fuse(self, chosen: Sequence[str], fusions: Sequence[Variants]) -> None:
        if not chosen:
            return
        everything = self._chain([variants[0] for variants in fusions])
        for backend in chosen:
            self.bases[backend] = ()
            self._adopt(backend, everything)
        leader, *others = chosen
        fused, parent = self.attempt(everything, leader), self.attempt((), leader)
        if not fused.runs or fused.seconds > _BEYOND_A_FUSION * parent.seconds:
            # One bad fusion must not cost the model all the others.
            for fusion in everything:
                self._adopt(leader, self._chain([*self.bases[leader], fusion]))
        for variants in fusions:
            for alternative in variants[1:]:
                kept = self.bases[leader]
                swapped = [
                    text
                    for each in fusions
                    for text in each
                    if (text == alternative if each is variants else text in kept)
                ]
                if alternative in (chain := self._chain(swapped)):
                    self._adopt(leader, chain, margin=1 / _CLEARLY_SLOWER)
        for backend in others:
            self._adopt(backend, self.bases[leader])

    def fuse_as_its_twin(self, backend: str, fusions: Sequence[Variants]) -> None:
        """A backend that rounds gets the fusions that suit it in full precision, or else all."""
        if self.attempt((), backend).holds:
            twins = [base for each, base in self.bases.items() if name_of(each) == name_of(backend)]
            self.attempt(twins[0] if twins else self._chain([v[0] for v in fusions]), backend)

    def fuse_apart(self, chosen: Sequence[str], fusion: str) -> None:
        """After the other fusions only if they clearly gain, and not if others are far ahead."""
        for backend in chosen:
            parent, fused = self.attempt((), backend), self.attempt(self.bases[backend], backend)
            base = fused if _CLEARLY_SLOWER * fused.seconds < parent.seconds else parent
            passes = (*base.passes, fusion)
            if base.seconds <= _BEYOND_A_FUSION * self.best and self.runner.can_build(passes):
                self.attempt(passes, backend)
        self._tidy()

    def round(self, chosen: Sequence[str], precision: Precision) -> None:
        """The default options on every backend, and the others where they have a chance."""
        best_before = self.best
        tried = [t for backend in chosen if (t := self._rounded(backend, precision.default))]
        quickest = min(tried, key=lambda trial: trial.seconds, default=None)
        backend = str(quickest.backend) if quickest else chosen[0]
        if quickest and quickest.fault == "below_floor" and precision.fallbacks:
            if quickest.seconds < best_before:
                self._fall_back(backend, precision.fallbacks)
        elif not quickest or not quickest.runs or quickest.seconds < HOPELESS * self.best:
            for alternative in precision.alternatives:
                self._tidy()
                self._rounded(backend, alternative)
        self._tidy()

    def _fall_back(self, backend: str, fallbacks: Sequence[str]) -> None:
        """Looks for the first that holds the floor and is the fastest, by halving."""
        while fallbacks:
            middle, best = len(fallbacks) // 2, self.best
            self._tidy()
            trial = self._rounded(backend, fallbacks[middle])
            is_too_coarse = trial and trial.fault == "below_floor"
            if trial and is_too_coarse and _CLEARLY_SLOWER * trial.seconds > best:
                return  # The later ones would gain nothing.
            fallbacks = fallbacks[middle + 1 :] if is_too_coarse else fallbacks[:middle]

    def simplify_the_leader(self, precisions: Collection[str]) -> None:
        """A precision may do as well, or better, without the fusions before it."""
        holding = [trial for trial in self.trials.values() if trial.holds]
        leader = min(holding, key=lambda trial: trial.seconds, default=None)
        alone = leader.passes[-1:] if leader else ()
        if leader and alone and name_of(alone[0]) in precisions and self.runner.can_build(alone):
            self.attempt(alone, str(leader.backend))

    def _chain(self, passes: Sequence[str]) -> Passes:
        self._tidy(chain := self.runner.chain(tuple(passes)))
        return chain

    def _adopt(self, backend: str, passes: Passes, margin: float = _CLEARLY_SLOWER) -> None:
        """A short trial is rough, and fusions seldom harm, so they get the benefit of the doubt."""
        new, old = self.attempt(passes, backend), self.attempt(self.bases[backend], backend)
        if new.runs and (not old.runs or new.seconds <= margin * old.seconds):
            self.bases[backend] = passes

    def _rounded(self, backend: str, precision: str) -> Trial | None:
        """On the fused form, or else on the parent, should the two not go together."""
        trial = None
        for base in dict.fromkeys([self.bases[backend], ()]):
            if self.runner.can_build((*base, precision)):
                trial = self.attempt((*base, precision), backend)
                if trial.runs or trial.fault == "below_floor":
                    break
        return trial

    def _tidy(self, *in_hand: Passes) -> None:
        contenders = [trial.passes for trial in finalists(list(self.trials.values()))]
        self.runner.keep_only({*in_hand, *self.bases.values(), *contenders})
