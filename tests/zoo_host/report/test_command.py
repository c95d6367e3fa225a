"""`--format`, `-o` and `--baseline`."""

import pytest

from support.command_line import zoo
from support.faulty_backends import install_faulty_backend
from support.graphs import parse, save
from zoo import CoverageReport, Zoo, ZooError
from zoo._cli.coverage import deliver, plan_delivery
from zoo._cli.invocation import Invocation


def plan(*, json=False, form=None, output=None, baseline=None):
    return plan_delivery(
        "watch-list",
        Invocation(Zoo(), json),
        (),
        force=False,
        form=form,
        output=output,
        baseline=baseline,
    )


def test_an_upgrade_that_breaks_a_model_fails_and_spares_the_baseline(tmp_path, monkeypatch):
    install_faulty_backend(monkeypatch)
    path = save(parse("g (float[4] x) => (float[4] y) { y = Tanh (x) }"), tmp_path / "m.onnx")
    baseline = tmp_path / "new" / "coverage.json"
    command = ("coverage", "report", path, "--backend=faulty", "-o", baseline)
    zoo(*command)
    before = baseline.read_bytes()
    broken = {"FAULTY_VERSION": "2", "FAULTY_FAULT": "refuse=Tanh"}
    done = zoo(*command, "--baseline", baseline, env=broken, expect=1)
    assert "m.onnx on faulty was ok, and is now unsupported because of Tanh" in done.err
    assert "from 1 to 2" in done.err
    assert "is unchanged" in done.err
    assert baseline.read_bytes() == before
    assert "MODEL" in done.out
    assert "WATCH LIST" not in done.out


def test_a_bad_baseline_is_told_before_any_model_is_looked_at():
    done = zoo("coverage", "report", "no-such-model", "--baseline=gone.json", "--json", expect=3)
    assert "gone.json" in done.json["error"]["message"]


def test_an_improvement_updates_the_baseline_in_place(make, sample, tmp_path):
    (path := tmp_path / "baseline").write_text(make.report({"ort": "1"}).to_json())
    assert deliver(plan(output=str(path), baseline=str(path)), sample) == 0
    assert CoverageReport.load(path) == sample


@pytest.mark.parametrize(
    ("name", "form", "start"),
    [
        ("r.json", None, "{"),
        ("r.md", None, "## "),
        ("r.HTML", None, "<!doctype html>"),
        ("r.txt", None, "MODEL"),
        ("r.json", "markdown", "## "),
    ],
)
def test_the_suffix_chooses_the_format_unless_one_is_given(sample, tmp_path, name, form, start):
    deliver(plan(output=str(tmp_path / name), form=form), sample)
    assert (tmp_path / name).read_text(encoding="utf-8").startswith(start)
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_what_cannot_be_delivered_is_refused_in_advance(sample, tmp_path):
    (file := tmp_path / "r.json").write_text(sample.to_json())
    refusals = {
        "is a folder": {"output": str(tmp_path)},
        "cannot write": {"output": str(file / "deeper" / "r.md")},
        "overwrite the baseline": {"output": str(file), "baseline": str(file), "form": "html"},
        "both ask for stdout": {"json": True, "form": "html"},
    }
    for said, flags in refusals.items():
        with pytest.raises(ZooError, match=said):
            plan(**flags)
