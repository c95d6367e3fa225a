"""Tuning with a third party's passes and backends. Everything is real but the times."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from msgspec import structs

from support.command_line import install_plugin
from support.graphs import parse, save
from zoo import UsageError, VerificationError, Zoo, ZooError
from zoo._cli.main import run as zoo_command
from zoo._commands.tune import candidates, runner
from zoo._commands.tune.trials import Trial
from zoo._commands.tune.tune import store_tuned
from zoo._timing.race import Timing

PLUGIN = """
import os
from zoo.plugin import BackendSpec, PassSpec, Unavailable, hookimpl

@hookimpl
def zoo_register_backends():
    others = ("precision=bf16", "fault=nan", "fault=stray", "no_such=1")
    yield BackendSpec(name="swift", target="tunable:Swift", alternatives=others)
    yield BackendSpec(name="emulated", target="tunable:Emulated")
    yield BackendSpec(name="absent", target="tunable:Swift", requires=("no-such-runtime",))

@hookimpl
def zoo_register_passes():
    yield PassSpec(name="idle", target="tunable:rewriting", kind="fuse")
    yield PassSpec(name="fatal", target="tunable:fatal", kind="fuse")
    others = ("step=0.02", "step=0.020")
    yield PassSpec(name="coarse", target="tunable:coarse", kind="precision", alternatives=others)

def rewriting(step: float = 0):
    import numpy as np, onnx_ir as ir

    class Rounding(ir.passes.InPlacePass):
        def call(self, model):
            for value in model.graph.initializers.values() if step else ():
                rounded = np.round(value.const_value.numpy() / step) * step
                value.const_value = ir.tensor(rounded.astype(np.float32), name=value.name)
            return ir.passes.PassResult(model, modified=bool(step))

    return Rounding()

def coarse(step: float = 0.5):
    return rewriting(step)

def fatal():
    os.abort()

class Swift:
    def __init__(self, precision: str = "", fault: str = "", threads: int = 1):
        if os.environ.get("SWIFT_UNPLUGGED"):
            raise Unavailable("there is no swift card", "plug it in")
        self.fault = fault

    def load(self, path):
        import onnxruntime
        return Session(onnxruntime.InferenceSession(str(path)), self.fault)

class Emulated(Swift):
    device = "software (a slow one)"

class Session:
    def __init__(self, session, fault):
        self.session, self.fault = session, fault

    def run(self, inputs):
        (y,) = self.session.run(None, dict(inputs))
        return {"y": y + {"nan": float("nan"), "skew": 0.05}.get(self.fault, 0)}

    def placement(self):
        return {"product": "elsewhere" if self.fault == "stray" else "cpu"}
"""

WEIGHTS = np.random.default_rng(0).normal(size=(32, 96)).astype(np.float32)
X = np.random.default_rng(1).normal(size=(5, 32)).astype(np.float32)
SECONDS = {"swift": 0.5, "fault": 0.5, "coarse": 0.5, "step": 1.5}


def given_race(workspace, contenders, dims, schedule):
    timings = []
    for contender in contenders:
        seconds = 0.01 * np.prod([by for word, by in SECONDS.items() if word in contender.label])
        timings.append(Timing(contender.label, rounds=([float(seconds)],) * 8))
    return timings


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tuning")
    install_plugin(folder / "site", "tunable", PLUGIN)
    model = parse("g (float[batch, 32] x) => (float[batch, 96] y) { y = MatMul (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    ours = ("onnxruntime", "reference", "swift", "emulated", "absent")
    all_backends, passes_of = candidates.all_backends, candidates.passes_of
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [str(folder / "site"), *sys.path])
        patch.setattr(runner, "race", given_race)
        patch.setattr(
            candidates, "all_backends", lambda: [b for b in all_backends() if str(b) in ours]
        )
        patch.setattr(
            candidates,
            "passes_of",
            lambda kind: [p for p in passes_of(kind) if p[0] in ("idle", "fatal", "coarse")],
        )
        zoo = Zoo(home=folder / "store")
        zoo.import_model(save(model, folder / "m.onnx"))
        yield zoo


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.npz"
    np.savez(path, x=np.random.default_rng(2).normal(size=(20, 32)))
    return path


@pytest.fixture(scope="module")
def tuned(zoo, rows):
    parent = zoo.model("m")
    away = Path(parent.source).rename(f"{parent.source}.away")  # What is stored is enough.
    result = zoo.tune("m", dims={"batch": 4}, data=rows)
    away.rename(parent.source)
    assert zoo.model("m") == parent
    return result


@pytest.fixture
def without_passes(zoo, tuned, monkeypatch):
    monkeypatch.setattr(candidates, "passes_of", lambda kind: [])


def home_of(model):
    return Path(model.path).parents[1]


def test_the_fastest_that_holds_the_floor_is_stored(zoo, tuned):
    model = zoo.model("m:tuned")
    assert model == tuned.model
    assert (model.parent, model.passes, model.backend) == ("m", ("coarse:step=0.02",), "swift")
    assert model.verification.status == "approximate"
    assert model.verification.accuracy.floor == 0.999
    assert model.graphs[0].inputs[0].shape == ("batch", 32)
    assert tuned.dims == {"batch": 4}
    assert tuned.baseline.slowdown == pytest.approx(1 / (0.5 * 0.5 * 1.5))
    assert not list((home_of(model) / "staging").iterdir())


def test_each_loser_has_its_reason(tuned):
    rows = {(" ".join(row.passes), row.backend): row for row in tuned.trials}
    assert {key: row.outcome for key, row in rows.items()} == {
        ("coarse:step=0.02", "swift"): "won",
        ("coarse", "swift"): "below_floor",
        ("coarse", "onnxruntime"): "below_floor",
        ("", "swift"): "slower",
        ("", "onnxruntime"): "slower",
        ("", "swift:fault=nan"): "below_floor",
        ("", "swift:fault=stray"): "fallback",
        ("", "swift:precision=bf16"): "skipped",
        ("", "swift:no_such=1"): "unsupported",
        ("", "emulated"): "skipped",
        ("", "absent"): "unavailable",
        ("idle", None): "skipped",
        ("fatal", None): "crashed",
        ("coarse:step=0.020", None): "skipped",
    }
    assert "NaN" in rows["", "swift:fault=nan"].detail
    # Rounding to a step adds noise of variance step² / 12 to weights of variance 1.
    assert rows["coarse", "swift"].cosine == pytest.approx((1 + 0.5**2 / 12) ** -0.5, abs=0.004)


def test_the_text_gives_the_verdict_the_reasons_and_the_next_command(
    zoo, tuned, monkeypatch, capsys
):
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(Zoo, "tune", lambda *_, **__: tuned)
    assert zoo_command(["tune", "m"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "m:tuned: approximate"
    assert lines[-1].startswith("next: zoo run m:tuned")
    assert max(map(len, lines)) <= 80
    text = " ".join(" ".join(lines).split())
    for words in ("2.67 times as fast", "33% slower", "below the floor: cosine 0.99", "SIGABRT"):
        assert words in text
    assert "--floor 0.99" in text


def test_each_row_says_which_fusions_it_has_on_one_line(zoo, tuned, monkeypatch, capsys):
    every = ("fuse-qkv", "fuse-bias-gelu", "fuse-skip-layer-norm", "fuse-attention")
    forms = [every[::3], every, (*every, "int8:scale=tensor"), every[1:2]]
    slower = structs.replace(tuned.trials[0], outcome="slower", slowdown=1.25, measured=0.999912)
    trials = (tuned.trials[0], *(structs.replace(slower, passes=form) for form in forms))
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(Zoo, "tune", lambda *_, **__: structs.replace(tuned, trials=trials))
    assert zoo_command(["tune", "m"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert all(f"  {number}  {name}" in lines for number, name in enumerate(every, 1))
    rows = [line.split("  ")[1] for line in lines if line.endswith("25% slower, cosine 0.999912")]
    assert rows == [
        "fusions 1,4",
        "fusions 1,2,3,4",
        "fusions 1,2,3,4 + int8:scale=tensor",
        "fusion 2",
    ]


def test_a_time_that_is_not_from_the_final_race_is_marked(zoo, tuned, monkeypatch, capsys):
    winner = structs.replace(tuned.trials[0], median_ms=10.0)
    raced = structs.replace(winner, outcome="slower", median_ms=12.0, slowdown=1.2)
    early = structs.replace(raced, median_ms=11.0, slowdown=1.375)
    result = structs.replace(tuned, trials=(winner, raced, early))
    monkeypatch.setattr(Zoo, "tune", lambda *_, **__: result)
    assert zoo_command(["tune", "m"]) == 0
    text = capsys.readouterr().out
    assert "12 ms  20% slower" in text and "11 ms* 38% slower" in text
    assert "* from the short trials, in which the winner took 8 ms" in text


def test_it_runs_on_its_own_backend_unless_another_is_named(zoo, tuned):
    with zoo.session("m:tuned") as session:
        assert session.backend == "swift"
        rounded = np.round(WEIGHTS / 0.02) * 0.02
        np.testing.assert_allclose(session.run({"x": X})["y"], X @ rounded, atol=1e-4)
    with zoo.session("m:tuned", backend="onnxruntime") as session:
        assert session.backend == "onnxruntime"
    verification = zoo.verify("m:tuned").verification
    assert (verification.status, verification.backend) == ("approximate", "swift")


def test_a_machine_without_its_backend_is_told_what_to_do(zoo, tuned, monkeypatch, tmp_path):
    np.savez(inputs := tmp_path / "in.npz", x=X)
    uses = [zoo.session, zoo.verify, lambda name: zoo.run(name, inputs=inputs)]
    for variable, cause in (
        ("SWIFT_UNPLUGGED", "no swift card"),
        ("ZOO_DISABLE_PLUGINS", "plugin"),
    ):
        monkeypatch.setenv(variable, "tunable")
        for use in [*uses, lambda name: zoo.bench([name])]:
            with pytest.raises(ZooError, match=f"tuned for swift.*{cause}") as error:
                use("m:tuned")
            assert "`zoo tune m`" in error.value.hint


def test_a_failure_or_an_interruption_leaves_the_old_one(zoo, tuned, without_passes, monkeypatch):
    with pytest.raises(VerificationError, match="NaN"):
        zoo.tune("m", backends=["swift:fault=nan"])

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(runner, "race", interrupted)
    with pytest.raises(KeyboardInterrupt):
        zoo.tune("m", backends=["onnxruntime"])
    assert zoo.model("m:tuned") == tuned.model
    assert not list((home_of(tuned.model) / "staging").iterdir())


@pytest.mark.parametrize(
    ("arguments", "kind", "words"),
    [
        *[({"floor": floor}, UsageError, "floor") for floor in (0, 99.9, float("nan"), "0.9")],
        ({"dims": {"bach": 1}}, UsageError, "bach"),
        ({"backends": ["reference"]}, UsageError, "reference"),
        ({"backends": ["swoft"]}, UsageError, "swoft"),
        ({"backends": ["absent"]}, ZooError, "absent is unavailable"),
    ],
)
def test_bad_arguments_are_refused(zoo, arguments, kind, words):
    with pytest.raises(kind, match=words):
        zoo.tune("m", **arguments)


def test_tuning_again_starts_from_the_parent_and_replaces(zoo, tuned, without_passes):
    result = zoo.tune("m:tuned", backends=["swift:threads=2"])
    model = zoo.model("m:tuned")
    assert (model.parent, model.passes, model.backend) == ("m", (), "swift:threads=2")
    assert (model.verification.status, model.verification.backend) == ("verified", model.backend)
    assert [row.backend for row in result.trials] == ["swift:threads=2", "onnxruntime"]
    assert [row.name for row in zoo.list_models() if row.imported] == ["m", "m:tuned"]


def test_without_real_inputs_the_precision_is_not_lowered(zoo, tuned):
    result = zoo.tune("m", backends=["swift", "swift:fault=skew"])
    model, rows = result.model, {(row.passes, row.backend): row for row in result.trials}
    assert (model.passes, model.backend, model.verification.status) == ((), "swift", "verified")
    for key in ((("coarse",), None), ((), "swift:fault=skew")):
        assert (rows[key].outcome, "--data" in rows[key].detail) == ("skipped", True)


def test_a_floor_of_one_keeps_full_precision(zoo, tuned, rows):
    model = zoo.tune("m", backends=["swift"], data=rows, floor=1).model
    assert (model.passes, model.backend, model.verification.status) == ((), "swift", "verified")


def test_a_backend_that_rounds_unannounced_is_approximate_at_each_import(zoo, tuned, rows):
    workspace, parent = zoo._find("m")
    stored = store_tuned(
        replace(workspace, data=rows), parent, Trial((), "swift:fault=skew"), 0.9995
    )
    for model in (stored, zoo.import_model("m:tuned", force=True, data=rows)):
        proof = model.verification
        assert (proof.status, proof.accuracy.floor) == ("approximate", 0.9995)
        assert (model.backend, proof.max_error) == ("swift:fault=skew", pytest.approx(0.05, 0.01))


def test_a_model_in_lower_precision_is_not_tuned(zoo):
    variant = zoo.import_model("m", passes=["coarse:step=0.02"])
    with pytest.raises(UsageError, match="approximate already"):
        zoo.tune(variant)
