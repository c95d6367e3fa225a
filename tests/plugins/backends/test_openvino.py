"""OpenVINO's precision, types and telemetry."""

import os
import subprocess
import sys
from importlib.util import find_spec

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.graphs import parse, save
from zoo.plugin import UsageError

# Not importorskip: importing OpenVINO directly would start its telemetry.
if not find_spec("openvino"):
    pytest.skip("openvino is not installed", allow_module_level=True)

from zoo_plugins.backends.openvino_runtime.backend import OpenVinoBackend, openvino


@pytest.fixture
def run(tmp_path):
    def run(model, inputs, **options):
        return OpenVinoBackend(**options).load(save(model, tmp_path / "model.onnx")).run(inputs)

    return run


def error_of_a_product(run, **options):
    x, w = np.random.default_rng(0).normal(size=(2, 64, 64)).astype(np.float32)
    model = parse("g (float[64, 64] x) => (float[64, 64] y) { y = MatMul (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(w, "w"))
    return np.abs(run(model, {"x": x}, **options)["y"] - x.astype(float) @ w).max()


def test_it_computes_in_float32(run):
    assert error_of_a_product(run, threads=1) < 1e-4


def test_it_computes_in_bfloat16_when_asked(run):
    if "BF16" not in openvino.Core().get_property("CPU", "OPTIMIZATION_CAPABILITIES"):
        pytest.skip("this CPU has no bfloat16")
    assert 1e-3 < error_of_a_product(run, precision="bf16") < 1


def test_it_reports_the_precision_that_this_cpu_really_uses(run):
    rounds = error_of_a_product(run, precision="bf16") > 1e-3
    assert OpenVinoBackend(precision="bf16").precision == ("bfloat16" if rounds else None)
    assert OpenVinoBackend().precision is None


@pytest.mark.parametrize("options", [{"precision": "f8"}, {"threads": -1}, {"threads": 10**6}])
def test_bad_options_are_refused(options):
    with pytest.raises(UsageError):
        OpenVinoBackend(**options)


def test_an_output_may_be_an_input(run):
    x = np.float32([1, 2])
    outputs = run(parse("g (float[2] x) => (float[2] y, float[2] x) { y = Neg (x) }"), {"x": x})
    assert (outputs["y"].tolist(), outputs["x"].tolist()) == ([-1, -2], [1, 2])


@pytest.mark.parametrize("texts", [[["a", "é!"], ["", "longer"]], [["x" * 100]]])
def test_strings_go_in_and_come_out(run, texts):
    # Not Identity: OpenVINO aborts when it frees a model in which that has copied strings.
    model = parse("g (string[A, B] x, int64[A] rows) => (string[A, B] y) { y = Gather (x, rows) }")
    y = run(model, {"x": np.array(texts), "rows": np.arange(len(texts))[::-1]})["y"]
    assert (y.dtype, y.tolist()) == (object, texts[::-1])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("bfloat16", "bfloat16"), ("float8e4m3fn", "float8_e4m3fn"), ("int4", "int4")],
)
def test_narrow_types_go_in_and_come_out(run, kind, dtype):
    narrow = np.array([1, 2, -3], getattr(ml_dtypes, dtype))
    to = onnx.helper.np_dtype_to_tensor_dtype(narrow.dtype)
    model = parse(
        f"""g ({kind}[3] n, float[3] w) => (float[3] wide, {kind}[3] narrow) {{
            wide = Cast <to = 1> (n)
            narrow = Cast <to = {to}> (w)
        }}""",
        opset=21,
    )
    outputs = run(model, {"n": narrow, "w": np.float32([1, 2, -3])})
    assert outputs["wide"].tolist() == [1, 2, -3]
    assert (outputs["narrow"].dtype, outputs["narrow"].tolist()) == (narrow.dtype, [1, 2, -3])


def test_its_telemetry_is_never_imported_and_leaves_no_file(tmp_path):
    # The stand-in comes first on the path, so nothing is sent even if this test fails.
    spy = tmp_path / "site" / "openvino_telemetry.py"
    spy.parent.mkdir()
    spy.write_text("raise SystemExit('the telemetry was imported')")
    home = tmp_path / "home"
    home.mkdir()
    script = "import zoo_plugins.backends.openvino_runtime.backend as b; b.OpenVinoBackend()"
    environment = {**os.environ, "HOME": str(home), "PYTHONPATH": str(spy.parent)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert list(home.iterdir()) == []
