import json

import pytest

from zoo import CoverageReport, ZooError


@pytest.mark.parametrize(
    "status",
    ["fallback", "mismatch", "unsupported", "crashed", "timeout", "unavailable", "unknown"],
)
def test_losing_ok_is_a_regression_and_no_other_change_is(make, status):
    def with_status(status):
        return make.report({"tract": "1"}, make.model("bert", {"tract": status}))

    assert with_status(status).against(with_status("ok")).problems == (
        f"regression: bert on tract was ok, and is now {status}",
    )
    assert not with_status("ok").against(with_status(status)).problems
    assert not with_status(status).against(with_status("fallback")).problems


def test_an_upgrade_names_the_operators_and_both_versions(make):
    old = make.report({"tract": "0.21"}, make.model("bert", {"tract": "ok"}))
    operators = make.operator("Add", {"tract": "ok"}), make.operator("Erf", {"tract": "crashed"})
    broken = make.model("bert", {"tract": "crashed"}, *operators)
    new = make.report({"tract": "0.22"}, broken, problems=["a promise"])
    assert new.against(old).against(old).problems == (
        "regression: bert on tract was ok, and is now crashed because of Erf "
        "(tract went from 0.21 to 0.22)",
        "a promise",
    )


def test_a_missing_model_or_backend_is_a_regression(make, sample):
    narrow = make.report({"ort": "1"}, make.model("resnet", {"ort": "ok"}))
    assert [problem.split(" was ok")[0] for problem in narrow.against(sample).problems] == [
        f"regression: {what}"
        for what in (
            *("resnet on tract", "bert on ort", "albert on tract"),
            *("Einsum (opset 17; float32) on ort", "tract"),
        )
    ]
    assert not sample.against(narrow).problems


def test_an_operator_is_compared_by_its_types(make):
    def suite(float_status, int_status):
        operators = [
            make.operator("Add", {"tract": float_status}),
            make.operator("Add", {"tract": int_status}, dtype="int8"),
        ]
        return make.report({"tract": "1"}, operators=operators)

    assert suite("ok", "mismatch").against(suite("crashed", "ok")).problems == (
        "regression: Add (opset 17; int8) on tract was ok, and is now mismatch",
    )


def test_a_baseline_of_the_other_suite_is_refused(sample, node_tests):
    with pytest.raises(ZooError, match="zoo coverage operators"):
        sample.against(node_tests)


def test_a_saved_report_loads_as_it_was(hostile, tmp_path):
    _, report = hostile
    (path := tmp_path / "r.json").write_text(report.to_json(), encoding="utf-8-sig")
    assert CoverageReport.load(path) == report
    assert "\u202e" not in report.to_json()


def test_the_contracts_fields_are_enough_and_others_are_ignored(tmp_path):
    backend = {"id": "b", "name": "b", "version": None, "device": "cpu", "available": True}
    model = {"name": "m", "digest": "d", "results": {"b": {"status": "ok", "seconds": 2}}}
    content = {"format": 1, "backends": [backend], "models": [model], "machine": "x"}
    (path := tmp_path / "r.json").write_text(json.dumps(content))
    assert CoverageReport.load(str(path)).models[0].results["b"].status == "ok"


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot read"),
        (b"", "damaged"),
        (b"\xff\xfe{", "damaged"),
        (b"<!doctype html>", "damaged"),
        (b'{"format": 1}', "backends"),
        (b'{"format": 2, "backends": {}}', "newer"),
    ],
)
def test_a_file_that_is_no_report_is_refused_by_name(tmp_path, content, said):
    path = tmp_path / "old.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ZooError, match=said) as caught:
        CoverageReport.load(path)
    assert "old.json" in caught.value.message
    assert caught.value.hint
