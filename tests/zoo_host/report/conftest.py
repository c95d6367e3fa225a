"""Reports to show, written out in the fields of the JSON contract."""

import msgspec
import pytest

from zoo import CoverageReport

HOSTILE = (
    "</script></details></td><img src=x onerror=window.hacked=1><script>window.hacked=1</script>"
    '<!-- | a\\| `b` ``` [c](https://example.invalid) **d** "e" &amp; {{ 7 }}'
)


def operator(op_type, results, *, dtype="float32", count=1):
    return {
        "graph": "model",
        "domain": "ai.onnx",
        "op_type": op_type,
        "opset": 17,
        "dtypes": {"inputs": [dtype], "outputs": [dtype]},
        "count": count,
        "results": {id: result(value) for id, value in results.items()},
    }


def result(value):
    return {"status": value} if isinstance(value, str) else value


def model(name, results, *operators):
    results = {id: result(value) for id, value in results.items()}
    return {"name": name, "digest": "d", "results": results, "operators": operators}


def report(versions, *models, **fields):
    backends = [
        {"id": id, "name": id, "version": version, "device": "cpu", "available": bool(version)}
        for id, version in versions.items()
    ]
    return msgspec.convert({"backends": backends, "models": models, **fields}, CoverageReport)


@pytest.fixture(scope="session")
def make():
    return type("Makers", (), {"operator": operator, "model": model, "report": report})


@pytest.fixture(scope="session")
def sample():
    refused = {"status": "unsupported", "detail": "no kernel"}
    fix = f"zoo export bert --for tract --dim {'a_long_name_' * 5}=1 -o bert-tract"
    return report(
        {"ort": "1", "tract": "2"},
        model("resnet", {"ort": "ok", "tract": "ok"}, operator("Conv", {"ort": "ok"})),
        model(
            "bert",
            {"ort": "ok", "tract": {**refused, "detail": "OneHot: no kernel", "fix": fix}},
            operator("Add", {"ort": "ok", "tract": "ok"}),
            operator("OneHot", {"ort": "ok", "tract": refused}),
            operator("NonZero", {"ort": "ok", "tract": {"status": "crashed", "detail": "SIGABRT"}}),
        ),
        model("albert", {"ort": "mismatch", "tract": "ok"}),
        operators=[operator("Einsum", {"ort": "ok", "tract": "ok"})],
    )


@pytest.fixture(scope="session")
def hostile():
    """The text, and a report that has it in every place, with control characters after it."""
    name = f"{HOSTILE}\x1b[2J\u202e\n# x"
    bad = {"status": "unsupported", "detail": name}
    blocker = operator(name, {name: {**bad, "detail": f"own {name}", "nodes": [name]}}, dtype=name)
    subject = model(name, {name: {**bad, "fix": name}}, blocker) | {"reference": name}
    return HOSTILE, report({name: name}, subject, operators=[blocker], problems=[name])


@pytest.fixture(scope="session")
def node_tests():
    """200 operators in 5 types with 3 cases each. Two cases of Op7 crash on tract."""
    crash = {"status": "crashed", "detail": "SIGSEGV", "nodes": ["test_a", "test_b"]}
    operators = [
        operator(
            f"Op{number}",
            {"ort": "ok", "tract": crash if (number, dtype) == (7, "int8") else "ok"},
            dtype=dtype,
            count=3,
        )
        for number in range(200)
        for dtype in ("float32", "float16", "int8", "int64", "bool")
    ]
    return report({"ort": "1", "tract": "2"}, operators=operators, suite="onnx-node-tests")
