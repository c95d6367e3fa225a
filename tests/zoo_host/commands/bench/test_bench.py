"""Whole races. `paced` keeps its own clock, so no figure here is a real time."""

import json
import sys
from pathlib import Path

import pytest

from zoo import UsageError, Zoo, ZooError
from zoo._cli.main import run
from zoo._commands.bench import bench
from zoo._timing import race
from zoo._timing.schedule import Schedule

BACKENDS = {
    "quick": "paced:ms=5",
    "twin": "paced:fault=lazy,ms=5.05",
    "heavy": "paced:ballast=200000000,fault=stray,ms=20",
    "wrong": "paced:factor=2.5,ms=1",
    "coarse": "paced:factor=2.004,ms=8,precision=bfloat16",
    "refusing": "paced:fault=refuse",
    "crashing": "paced:fault=abort",
    "hanging": "paced:fault=hang",
}


@pytest.fixture(scope="module")
def benchmark(zoo):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(race, "_PATIENCE_SECONDS", 2)
        return zoo.bench("double", backends=BACKENDS.values(), dims={"batch": 4})


@pytest.fixture(scope="module")
def rows(benchmark):
    by_backend = {row.backend: row for row in benchmark.results}
    return {name: by_backend[backend] for name, backend in BACKENDS.items()}


@pytest.fixture
def hurried(monkeypatch):
    """For real runtimes, whose speed no test looks at."""
    monkeypatch.setattr(bench, "SCHEDULE", Schedule(rounds=3, turn=0.001))


def test_the_figures_are_those_of_the_backend(rows):
    quick = rows["quick"]
    figures = quick.load_ms, quick.median_ms, quick.p95_ms, quick.throughput
    assert figures == pytest.approx((500, 5, 5, 4 / 0.005))
    assert (quick.dims, quick.rounds, quick.max_error) == ({"batch": 4}, 20, 0)
    assert quick.reference.startswith("double on onnxruntime")


def test_a_lazy_result_is_waited_for(rows):
    assert rows["twin"].median_ms == pytest.approx(5.05)


def test_a_fast_wrong_backend_is_not_crowned(benchmark, rows):
    assert benchmark.fastest == rows["quick"].id
    assert rows["wrong"].status == "mismatch"
    assert 0.25 < rows["wrong"].max_error <= 0.5
    assert benchmark.results[4] == rows["wrong"]


def test_a_backend_that_declares_a_lower_precision_is_held_to_its_floor(rows):
    assert rows["coarse"].status == "ok"
    assert rows["coarse"].max_error > 1e-3


def test_a_difference_within_noise_is_named(rows):
    assert rows["quick"].within_noise_of == (rows["twin"].id,)
    assert rows["coarse"].within_noise_of == ()


def test_a_failure_is_a_row(rows):
    failed = [rows[name] for name in ("refusing", "crashing", "hanging")]
    assert [row.status for row in failed] == ["unsupported", "crashed", "timeout"]
    assert [row.median_ms for row in failed] == [None] * 3
    assert failed[0].detail == "no kernel for Mul"


def test_nodes_on_another_device_are_shown(rows):
    assert rows["heavy"].status == "fallback"
    assert rows["heavy"].detail == "1 of its nodes did not run on cpu"


def test_memory_is_each_contenders_own(rows):
    assert rows["heavy"].peak_memory - rows["quick"].peak_memory == pytest.approx(2e8, rel=0.1)
    assert (rows["heavy"].device_memory, rows["quick"].device_memory) == (200_000_000, None)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_a_contender_stands_still_while_another_works(zoo, tmp_path):
    watching = [f"paced:watch={tmp_path / 'first'},ms={ms}" for ms in (50, 60)]
    zoo.bench("double", backends=watching)
    assert (tmp_path / "first.state").read_text() == "T"


def test_a_variant_is_measured_against_its_parent(zoo, hurried):
    variant = zoo.import_model("double", passes=["nudge-int8"], name="nudged")
    exact, wrong = zoo.bench(variant, backends=["onnxruntime", "paced:factor=-2"]).results
    assert (exact.status, wrong.status, wrong.cosine) == ("ok", "mismatch", pytest.approx(-1))
    assert exact.reference.startswith("double on onnxruntime")
    assert 0 < exact.max_error <= 0.01


def test_an_unavailable_backend_is_an_error(zoo):
    with pytest.raises(ZooError, match="unavailable: there is no such device"):
        zoo.bench("double", backends=["paced:fault=absent"])


def test_no_model_is_wrong_usage(zoo):
    with pytest.raises(UsageError, match="no model"):
        zoo.bench([])


@pytest.fixture
def command(zoo, monkeypatch, capsys):
    monkeypatch.setenv("ZOO_HOME", str(Path(zoo.model("double").path).parents[1]))
    monkeypatch.setenv("COLUMNS", "80")
    return lambda *arguments: (run(["bench", "double", *arguments]), capsys.readouterr().out)


def test_the_default_backend_does_not_vouch_for_itself(command, hurried):
    code, out = command("--json")
    document = json.loads(out)
    (row,) = document["results"]
    assert (code, document["format"], document["fastest"]) == (0, 1, "double on onnxruntime")
    assert (row["status"], row["dims"]) == ("ok", {"batch": 1})
    assert "reference evaluator" in row["reference"]


def test_the_chart_opens_with_the_verdict_and_fits(command, benchmark, monkeypatch):
    monkeypatch.setattr(Zoo, "bench", lambda *_, **__: benchmark)
    code, out = command()
    assert code == 1
    assert out.startswith("no clear winner: double on paced:ms=5 is within noise of")
    assert "wrong: double on paced:factor=2.5,ms=1\nat batch=4\n" in out
    assert max(map(len, out.splitlines())) <= 80
    bars = [line.count("\N{FULL BLOCK}") for line in out.splitlines() if "\N{FULL BLOCK}" in line]
    assert len(bars) == 4
    assert bars[-1] == pytest.approx(4 * bars[0], abs=2)


@pytest.mark.parametrize("dims", [["sequence=4"], ["batch=1", "batch=2"], ["batch=0"]])
def test_a_wrong_dim_is_wrong_usage(command, dims):
    assert command(*(f"--dim={dim}" for dim in dims)) == (2, "")
