"""A runtime with narrower types gives numpy's answer, or a refusal that names the value."""

import numpy as np
import onnx
import pytest

from support.graphs import parse, save
from support.npm import require_npm
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime
from zoo._types.specs import BackendSpec
from zoo.plugin import ZooError

LARGEST = 2**63 - 1
DOUBLING = """
    t = Constant <value_int = 40> ()
    y = Loop (t, "", x) <body = b (int64 i, bool on, int64[2] a) => (bool still, int64[2] c) {
        still = Identity (on)  c = Add (a, a)
    }>"""


@pytest.fixture
def run(tmp_path):
    def run(backend, kinds, nodes, x):
        if backend == "onnxruntime-web":
            require_npm(backend)
        else:
            pytest.importorskip({"opencv": "cv2"}.get(backend, backend))
        given, result = kinds.split()
        model = parse(f"g ({given}[2] x) => ({result}[?] y) {{ {nodes} }}", 18)
        path = save(model, tmp_path / "model.onnx")
        dtype = onnx.helper.tensor_dtype_to_np_dtype(getattr(onnx.TensorProto, given.upper()))
        with Runtime(choose(BackendSpec, backend)).load(path) as loaded:
            return loaded.run({"x": np.array(x, dtype)})["y"].tolist()

    return run


@pytest.mark.parametrize(
    ("backend", "kinds", "nodes", "x", "cause"),
    [
        ("openvino", "int64 int64", "y = Add (x, x)", [3, 4 * 10**9], "input x holds 4000000000"),
        ("openvino", "int64 int64", "y = Mul (x, x)", [3, -(10**5)], "y of Mul holds 10000000000"),
        ("openvino", "int64 int64", "s = Mul (x, x)  y = Min (s, x)", [3, 10**5], "s of Mul holds"),
        ("openvino", "int32 int32", "y = ReduceSum (x)", [2, 2**24 + 1], "x holds .* float32"),
        ("openvino", "int64 int64", DOUBLING, [0, 1], f"y of Loop holds {2**40}"),
        ("openvino", "double double", "y = Neg (x)", [1, 0.1], "input x holds 0.1"),
        ("openvino", "double double", "y = Neg (x)", [1, np.inf], "input x holds inf"),
        ("openvino", "double double", "y = Sqrt (x)", [1, 2], "y of Sqrt holds 1.41"),
        (
            "openvino",
            "int64 int64",
            "w = Constant <value_int = 5000000000> ()  y = Sub (x, w)",
            [1, 2],
            "constant w holds 5000000000",
        ),
        ("opencv", "int64 int32", "y = Cast <to = 6> (x)", [1, 2**40], "x holds .* int32"),
        ("opencv", "int32 uint8", "t = Identity (x)  y = Cast <to = 2> (t)", [1, -1], "-1.* uint8"),
        ("opencv", "int64 int64", "y = ReduceSum (x)", [1, 2**58], "x holds .* float64"),
        ("opencv", "double double", "y = Log (x)", [1, 2], "y of Log holds 0.69"),
        ("opencv", "double double", "t = Identity (x)  y = Floor (t)", [1, 2 - 1e-9], "holds 1.99"),
        ("onnxruntime-web", "int64 int64", "y = Pow (x, x)", [1, 15], "y of Pow holds .* float64"),
        ("tract", "float int64", "y = Cast <to = 7> (x)", [1, 2**33], f"of Cast holds {2**33}"),
        ("onnxruntime", "int64 int64", "y = Pow (x, x)", [1, 15], "y of Pow holds .* float64"),
    ],
)
def test_a_value_that_would_change_is_named(run, backend, kinds, nodes, x, cause):
    with pytest.raises(ZooError, match=cause):
        run(backend, kinds, nodes, x)


@pytest.mark.parametrize(
    ("backend", "kinds", "nodes", "x", "y"),
    [
        ("openvino", "int64 int64", "y = Add (x, x)", [10**9, -7], [2 * 10**9, -14]),
        ("opencv", "double double", "y = Add (x, x)", [0.1, 1e300], [0.2, 2e300]),
        ("opencv", "int64 uint8", "y = Cast <to = 2> (x)", [0, 255], [0, 255]),
        ("openvino", "double double", "y = Add (x, x)", [0.5, -3], [1, -6]),
        ("openvino", "double float", "y = Cast <to = 1> (x)", [1, 0.1], [1, np.float32(0.1)]),
        (
            "openvino",
            "int64 int64",
            f"""a = Constant <value_ints = [1]> ()  b = Constant <value_int = {LARGEST}> ()
                end = Reshape (b, a)  y = Slice (x, a, end)""",
            [1, 2],
            [2],
        ),
        ("tract", "int64 int64", "y = Add (x, x)", [3, 2**40], [6, 2**41]),
        ("onnxruntime", "int64 int64", "y = Add (x, x)", [3, 2**60 + 1], [6, 2**61 + 2]),
    ],
)
def test_what_stays_exact_runs(run, backend, kinds, nodes, x, y):
    assert run(backend, kinds, nodes, x) == y
