"""A damaged zoo.yaml, zoo.lock or report either reads or gives a ZooError with a hint."""

import json
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zoo import CoverageReport, Zoo, ZooError
from zoo._catalog.lock import read_lock
from zoo._cli.coverage_table import report_lines
from zoo._verify.locked_values import locked_inputs

MANIFEST = b"""\
format: 1
x-shared: &shared {task: fill-mask, trust: no}
models:
  short: acme/short
  long:
    <<: *shared
    source: "https://example.invalid/m.onnx?key=1"
    description: >
      Two lines
      of text
    dims: {batch: 1}
    inputs: ["x=float32[batch,?,3]"]
    passes: [opset:version=17,a=b, int8]
    dtype: fp16
    expect:
      - {inputs: {x: [[1, -2.5]]}, output: y, values: [0.5], tolerance: 1e-4}
"""
CASE = {
    "graph": "model",
    "inputs": {
        "ids": {"dtype": "int64", "shape": [1, 2], "values": [3, 4]},
        "x": {"dtype": "float32", "shape": [2, 3], "low": -1.0, "high": 1.0},
    },
    "outputs": {"y": {"shape": [2], "indices": [1], "values": [0.5]}},
}
PIN = {"entry": {"source": "s"}, "revision": "r", "importer": "onnx", "files": {"m.onnx": "00"}}
LOCK = {"format": 1, "models": {"m": PIN | {"values": {"reference": "torch", "cases": [CASE]}}}}
RESULTS = {"a": {"status": "ok"}, "b": {"status": "crashed", "detail": "d", "nodes": ["n"]}}
TYPES = {"inputs": ["bool"], "outputs": ["int64"]}
OPERATOR = {"domain": "ai.onnx", "op_type": "If", "opset": 17, "count": 2, "dtypes": TYPES}
OPERATORS = [OPERATOR | {"results": RESULTS}]
REPORT = {
    "format": 1,
    "suite": "watch-list",
    "backends": [
        {"id": id, "name": id, "version": "1", "device": "cpu", "available": True} for id in "ab"
    ],
    "models": [{"name": "m", "digest": "d", "results": RESULTS, "operators": OPERATORS}],
    "operators": OPERATORS,
    "problems": ["zoo.yaml requires m to be ok on b, but its status is crashed"],
}
SPLINTERS = [
    *(bytes([byte]) for byte in b"\0\t\n\r \"'#&*!,-:<>?[\\]{|}%@`\x80\xff"),
    *(b"*shared", b"&shared ", b"<<: ", b"---\n", b"!!null ", b"? ", b"~", b"1e999", b"9" * 5000),
    *(b'"\\ud800"', b"\xef\xbb\xbf", b"\xff\xfe", b"\xe2\x80\xa8", b"%TAG ! %ff\n", b"!%c0%80 "),
]
STRANGERS = [None, True, False, -1, 0, 2**63, 10**30, 1e308, [], {}, [[]], [-1, -1], [2**40, 2**40]]
STRANGERS += [
    "",
    " ",
    "a",
    "a@1",
    "\n",
    "\ud800",
    "x" * 300,
    "object",
    "onnx-node-tests",
    "unknown",
]


@st.composite
def spliced(draw, data):
    for _ in range(draw(st.integers(1, 3))):
        start, length = draw(st.integers(0, len(data))), draw(st.sampled_from([0, 1, 5, 30, 9999]))
        data = data[:start] + draw(st.sampled_from([b"", *SPLINTERS])) + data[start + length :]
    return data


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


@st.composite
def edited(draw, document):
    """Still JSON, so that the damage gets past the parser."""
    copy = json.loads(json.dumps(document))
    parent, key = draw(st.sampled_from(list(places(copy))))
    alike = [value for value in STRANGERS if type(value) is type(parent[key])]
    if draw(st.integers(0, 3)):
        parent[key] = draw(st.sampled_from(alike) | st.sampled_from(STRANGERS))
    else:
        del parent[key]
    return json.dumps(copy).encode()


def damaged(document):
    return edited(document) | spliced(json.dumps(document).encode())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damaged")


@contextmanager
def at_worst_refused(name):
    try:
        yield
    except ZooError as error:
        refusal = error
    else:
        return
    assert name in refusal.message
    assert refusal.hint


def use_manifest(folder: Path, data):
    (folder / "zoo.yaml").write_bytes(data)
    return Zoo(manifest=folder, home=folder / "store").list_models()


def use_lock(folder: Path, data):
    (folder / "zoo.lock").write_bytes(data)
    pins = read_lock(folder / "zoo.lock")
    cases = [case for pin in pins.values() if pin.values for case in pin.values.cases]
    return list(map(locked_inputs, cases))


def use_report(folder: Path, data):
    (folder / "r.json").write_bytes(data)
    report = CoverageReport.load(folder / "r.json")
    merged = report.merge(report).against(report)
    return [(each.to_markdown(), report_lines(each, passing=True)) for each in (report, merged)]


def test_the_files_are_sound_to_begin_with(folder):
    assert [row.name for row in use_manifest(folder, MANIFEST)] == ["short", "long"]
    assert use_lock(folder, json.dumps(LOCK).encode())[0]["ids"].tolist() == [[3, 4]]
    assert "crashed" in use_report(folder, json.dumps(REPORT).encode())[0][0]


@settings(max_examples=400)
@given(spliced(MANIFEST))
def test_a_damaged_manifest(folder, data):
    with at_worst_refused("zoo.yaml"):
        use_manifest(folder, data)


@settings(max_examples=300)
@given(damaged(LOCK))
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_damaged_lock(folder, data):
    with at_worst_refused("zoo.lock"):
        use_lock(folder, data)


@settings(max_examples=300)
@given(damaged(REPORT))
def test_a_damaged_report(folder, data):
    with at_worst_refused("r.json"):
        use_report(folder, data)
