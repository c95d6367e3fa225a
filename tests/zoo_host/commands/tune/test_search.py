"""The search and the choice, on given times."""

import pytest

from zoo._commands.tune.runner import drift
from zoo._commands.tune.search import Precision, search
from zoo._commands.tune.trials import Trial, finalists, preferred, standings, tied_in_a_race
from zoo._timing.race import Timing

ORT = "onnxruntime"


def timed(passes, backend, *rounds, **fields):
    timing = Timing("", rounds=tuple([seconds] for seconds in rounds))
    return Trial(tuple(passes.split()), backend, timing, **{"cosine": 1.0, **fields})


class GivenLab:
    """A candidate's time is the product of the factors of its backend and passes."""

    def __init__(self, factors, faults=None, idle=(), lossy=()):
        self.factors, self.faults, self.idle, self.lossy = factors, faults or {}, idle, lossy
        self.on_disk, self.most_on_disk = set(), 0

    def can_build(self, passes):
        if passes[-1] in self.idle:
            return False
        self.on_disk.add(passes)
        self.most_on_disk = max(self.most_on_disk, len(self.on_disk))
        return True

    def chain(self, passes):
        chain = tuple(text for text in passes if text not in self.idle)
        return chain if not chain or self.can_build(chain) else ()

    def keep_only(self, forms):
        self.on_disk &= set(forms)

    def attempt(self, passes, backend, bar):
        parts, seconds = {backend, *passes}, 1.0
        for names, factor in self.factors.items():
            seconds *= factor if set(names.split()) <= parts else 1
        faults = [fault for names, fault in self.faults.items() if set(names.split()) <= parts]
        fault = faults[0] if faults else "slower" if seconds > bar else None
        lossy = bool(parts & set(self.lossy))
        return timed(" ".join(passes), backend, seconds, fault=fault, lossy=lossy)


def winner_of(trials):
    winner = preferred(finalists(trials))
    return " ".join(winner.passes), winner.backend


def test_the_fastest_form_may_be_on_a_backend_that_starts_behind():
    runner = GivenLab({"other": 1.2, "a": 0.9, "int8": 0.9, "int8 other": 0.5})
    trials = search(runner, [ORT, "other"], [["a"]], [Precision("int8")])
    assert winner_of(trials) == ("a int8", "other")


def test_a_hopeless_backend_gets_one_trial():
    trials = search(GivenLab({"slow": 3, "a": 0.9}), [ORT, "slow"], [["a"]], [Precision("int8")])
    assert [(t.passes, t.fault) for t in trials if t.backend == "slow"] == [((), "slower")]


@pytest.mark.parametrize(
    "harm", [{"faults": {"b": "below_floor"}}, {"faults": {"b": "crashed"}}, {"factors": {"b": 2}}]
)
def test_one_bad_fusion_does_not_cost_the_others(harm):
    runner = GivenLab({"a": 0.9, "c": 0.9, "other c": 0.5, "other": 1.1, **harm.get("factors", {})})
    runner.faults = harm.get("faults", {})
    assert winner_of(search(runner, [ORT, "other"], [["a"], ["b"], ["c"]], [])) == ("a c", "other")


def test_a_pass_that_changes_nothing_gets_no_trial():
    trials = search(GivenLab({}, idle=["a", "int8"]), [ORT], [["a"]], [Precision("int8")])
    assert [trial.passes for trial in trials] == [()]


def test_alternatives_are_tried_where_the_default_fails_or_is_idle():
    factors = {"int8": 0.5, "int8:gentle": 0.7, "a:wide": 0.8, "b": 0.9}
    runner = GivenLab(factors, {"int8": "below_floor"}, idle=["a"])
    trials = search(runner, [ORT], [["a", "a:wide"], ["b"]], [Precision("int8", ["int8:gentle"])])
    assert winner_of(trials) == ("a:wide b int8:gentle", ORT)


RUNGS = [f"int8:{n}" for n in range(1, 8)]


@pytest.mark.parametrize("first_to_hold", range(7))
def test_the_fastest_fallback_that_holds_is_found_in_three_builds(first_to_hold):
    factors = {"int8": 0.1} | {text: 0.12 * 1.3**at for at, text in enumerate(RUNGS)}
    runner = GivenLab(factors, dict.fromkeys(["int8", *RUNGS[:first_to_hold]], "below_floor"))
    trials = search(runner, [ORT], [], [Precision("int8", ["int8:bolder"], RUNGS)])
    assert winner_of(trials) == (RUNGS[first_to_hold], ORT)
    assert len(trials) == 2 + 3


@pytest.mark.parametrize(("factor", "faults"), [(0.5, {}), (1.05, {"int8": "below_floor"})])
def test_no_fallback_is_built_that_could_only_be_slower_than_the_best(factor, faults):
    runner = GivenLab({"int8": factor}, faults)
    trials = search(runner, [ORT], [], [Precision("int8", fallbacks=RUNGS)])
    assert [trial.passes for trial in trials] == [(), ("int8",)]


def test_a_backend_too_slow_to_be_measured_at_first_may_still_win():
    trials = search(GivenLab({"v": 2, "int8 v": 0.2}), [ORT, "v"], [], [Precision("int8")])
    assert (trials[1].fault, winner_of(trials)) == ("slower", ("int8", "v"))


@pytest.mark.parametrize(
    ("factors", "winner"),
    [({"a": 1.05}, "last"), ({"a": 0.8}, "a last"), ({"a": 0.8, "int8": 0.5}, "a int8")],
)
def test_a_fusion_that_hides_layers_is_kept_apart_from_the_precisions(factors, winner):
    runner = GivenLab({"last": 0.9, "int8": 1.1} | factors)
    trials = search(runner, [ORT], [["a"]], [Precision("int8")], apart=["last"])
    assert winner_of(trials) == (winner, ORT)
    assert not any({"last", "int8"} <= set(trial.passes) for trial in trials)


def test_a_precision_that_fused_operators_defeat_is_tried_on_the_parent():
    runner = GivenLab({"a": 0.9, "int8": 0.5}, {"a int8": "unsupported"})
    assert winner_of(search(runner, [ORT], [["a"]], [Precision("int8")])) == ("int8", ORT)


def test_a_backend_that_rounds_is_given_no_rounded_graph_and_hides_no_exact_one():
    runner = GivenLab({"v:bf16": 0.3, "v": 1.1, "int8": 0.2}, lossy=["v:bf16", "int8"])
    trials = search(runner, ["v:bf16", "v", ORT], [], [Precision("int8")])
    assert [trial.passes for trial in trials if trial.backend == "v:bf16"] == [()]
    assert winner_of(trials) == ("int8", ORT)


def test_a_backend_that_rounds_takes_no_place_of_the_default_one():
    factors = {"v:bf16": 0.6, "v": 0.8, "w": 0.9, f"int8 {ORT}": 0.3}
    runner = GivenLab(factors, lossy=["v:bf16", "int8"])
    trials = search(runner, [ORT, "v", "v:bf16", "w"], [["a"]], [Precision("int8")])
    assert winner_of(trials) == ("int8", ORT)


def test_the_work_does_not_grow_as_forms_times_backends():
    backends = [ORT, *"uvwxyz"]
    fusions = [[name] for name in "abcd"]
    precisions = [Precision("half"), Precision("int8", [f"int8:{n}" for n in range(6)])]
    runner = GivenLab({"a": 0.9, "half": 4, **dict.fromkeys("uvwxyz", 1.2)})
    assert len(search(runner, backends, fusions, precisions)) <= len(backends) + 15
    assert runner.most_on_disk <= 5


STEADY = [1.0, 1.01, 0.99, 1.0, 1.02, 0.98, 1.0, 1.01]


def raced(passes, backend, factor, **fields):
    return timed(passes, backend, *(factor * seconds for seconds in STEADY), **fields)


def test_within_noise_the_exact_and_then_the_simple_wins():
    rounded = raced("int8", ORT, 0.990, lossy=True, cosine=0.9995)
    fused, elsewhere, parent = raced("a", ORT, 0.995), raced("", "v", 0.995), raced("", ORT, 1)
    assert preferred([rounded, fused], tied_in_a_race) is fused
    assert preferred([rounded, fused, elsewhere, parent], tied_in_a_race) is parent


def test_beyond_noise_the_fastest_wins():
    rounded = raced("a int8", "v", 0.95, lossy=True, cosine=0.9995)
    assert preferred([raced("", ORT, 1), rounded], tied_in_a_race) is rounded


def test_an_exact_form_close_behind_reaches_the_final():
    rounded = [timed(f"int8:{n}", ORT, 1 + n / 100, lossy=True) for n in range(5)]
    exact, far = timed("a", ORT, 1.1), timed("", ORT, 2)
    chosen = finalists([*rounded, exact, far])
    assert exact in chosen
    assert far not in chosen


def test_each_loser_is_compared_with_the_winner_as_timed_beside_it():
    # The machine was twice as slow during the short trials.
    early = [timed("", ORT, 3), timed("a", ORT, 2), timed("b", ORT, 2), timed("", "v", 4)]
    wrong = timed("int8", ORT, 1, fault="below_floor", cosine=0.9)
    final = [raced("", ORT, 1.5), raced("a", ORT, 1), raced("b", ORT, 1.01)]
    rows = standings(final[1], final, [*early, wrong])
    assert [(row.passes, row.backend, row.outcome, row.slowdown) for row in rows] == [
        (("a",), ORT, "won", 1),
        (("int8",), ORT, "below_floor", 0.5),
        (("b",), ORT, "within_noise", pytest.approx(1.01)),
        ((), ORT, "slower", 1.5),
        ((), "v", "slower", 2),
    ]


def test_one_that_only_a_losing_finalist_outran_is_not_called_slower_than_the_winner():
    early = [timed("", ORT, 2), timed("a", ORT, 1), timed("b", ORT, 1.5, fault="slower")]
    final = [raced("", ORT, 2), raced("a", ORT, 2)]
    rows = standings(final[0], final, early)
    assert [row.outcome for row in rows if row.passes == ("b",)] == ["within_noise"]


def test_a_machine_that_changes_speed_is_noticed_and_a_crash_is_not_taken_for_that():
    early = [timed("", ORT, 2), timed("a", ORT, 1)]
    assert drift(early, [timed("", ORT, 1), timed("a", ORT, fault="crashed")]) == 2
