from contextlib import suppress

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.graphs import parse, save
from support.onnx_import import import_folder
from zoo.plugin import ZooError

ADD = "g (float[2] x) => (float[2] y) <float[2] w = {1, 2}> { y = Add (x, w) }"
RICH = """
    g (bool c, int64[N] ids) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        e = Gather <axis = 0> (w, ids)
        y = If (c) <then_branch = t () => (float[N, 2] a) { a = local.twice (e) },
                    else_branch = f () => (float[N, 2] b) {
                        k = Constant <value = float[1] {3}> ()
                        b = Mul (e, k) }>
    }
    <domain: "local", opset_import: ["": 17]>
    twice (p) => (q) { q = Add (p, p) }"""


def refusal(folder):
    with pytest.raises(ZooError) as raised:
        import_folder(folder)
    assert "model.onnx" in raised.value.message
    assert raised.value.hint
    return raised.value.message


def with_sidecar(folder, content=bytes(8), **entries):
    model = parse(ADD)
    weight = model.graph.initializer[0]
    weight.ClearField("float_data")
    weight.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": "weights.bin", **entries}.items():
        weight.external_data.add(key=key, value=value)
    save(model, folder / "model.onnx")
    (folder / "weights.bin").write_bytes(content)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"\n<!DOCTYPE html><html>Sign in</html>", "web page"),
        (b"Entry not found", "not an ONNX model"),
        (bytes(range(255, 0, -1)), "not an ONNX model"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "LFS pointer"),
    ],
)
def test_a_file_that_is_no_model_says_what_it_is(tmp_path, content, cause):
    (tmp_path / "model.onnx").write_bytes(content)
    assert cause in refusal(tmp_path)


def test_a_file_cut_anywhere_is_called_truncated(tmp_path):
    whole = parse(ADD).SerializeToString()
    for size in range(2, len(whole)):
        (tmp_path / "model.onnx").write_bytes(whole[:size])
        assert "truncated" in refusal(tmp_path), size


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("y = Add (x, ghost)", "'ghost', which nothing produces"),
        ("z = Relu (x)", "'y', which nothing produces"),
        ("a = Add (x, y) y = Relu (a)", "cycle"),
        ("y = Relu (x) y = Abs (x)", "produced twice"),
        (
            """y = If (x) <then_branch = t () => (bool a) { a = Not (y) },
                           else_branch = e () => (bool b) { b = Not (x) }>""",
            "cycle",
        ),
    ],
)
def test_broken_wiring_is_named(tmp_path, body, cause):
    save(parse(f"g (bool x) => (bool y) {{ {body} }}"), tmp_path / "model.onnx")
    assert cause in refusal(tmp_path)


def test_a_function_that_calls_itself_is_refused(tmp_path):
    save(parse(RICH.replace("q = Add (p, p)", "q = local.twice (p)")), tmp_path / "model.onnx")
    assert "twice calls itself" in refusal(tmp_path)


def test_an_empty_attribute_is_named(tmp_path):
    model = parse(ADD)
    model.graph.node[0].attribute.add(name="axis")
    save(model, tmp_path / "model.onnx")
    assert "'axis' has no type" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"dims": [2], "raw_data": bytes(7)}, "takes 8 bytes, but has 7"),
        ({"dims": [2**40], "float_data": [1]}, "but has 1"),
        ({"dims": [1], "float_data": [1], "int32_data": [1]}, "values of another type"),
        ({"dims": [2]}, "takes 2 values, but has 0"),
        ({"dims": [-1, -2], "float_data": [1, 2]}, "impossible shape"),
        ({"dims": [2], "data_type": 99}, "unknown element type 99"),
    ],
)
def test_a_tensor_that_disagrees_with_its_data_is_named(tmp_path, fields, cause):
    model = parse(ADD)
    model.graph.initializer[0].CopyFrom(onnx.TensorProto(**{"name": "w", "data_type": 1, **fields}))
    save(model, tmp_path / "model.onnx")
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(
    ("sidecar", "cause"),
    [
        ({"content": bytes(5)}, "weights.bin is truncated"),
        ({"offset": "4"}, "up to byte 12"),
        ({"offset": "-4"}, "impossible offset"),
        ({"length": "many"}, "impossible offset or length"),
        ({"length": "4"}, "takes 8 bytes"),
        ({"location": "other.bin"}, "other.bin, which is missing"),
        ({"location": ""}, "names no readable file"),
        ({"location": "../weights.bin"}, "outside the model's folder"),
    ],
)
def test_a_bad_sidecar_is_named(tmp_path, sidecar, cause):
    with_sidecar(tmp_path, **sidecar)
    assert cause in refusal(tmp_path)


@pytest.mark.parametrize(("dims", "cause"), [([2], "do not fit"), ([2**40], "more than")])
def test_a_bad_sparse_tensor_is_refused(tmp_path, dims, cause):
    model = parse(ADD)
    values = model.graph.initializer.pop()
    indices = onnx.numpy_helper.from_array(np.array([0, 5]))
    model.graph.sparse_initializer.add(values=values, indices=indices, dims=dims)
    save(model, tmp_path / "model.onnx")
    assert cause in refusal(tmp_path)


@given(
    changes=st.lists(st.tuples(st.floats(0, 0.999), st.integers(0, 255)), min_size=10, max_size=10)
)
def test_a_changed_byte_is_refused_or_stored_but_never_a_crash(tmp_path_factory, changes):
    folder = tmp_path_factory.mktemp("damaged")
    whole = parse(RICH, domains={"local": 1}).SerializeToString()
    for place, byte in changes:
        damaged = bytearray(whole)
        damaged[int(place * len(whole))] = byte
        (folder / "model.onnx").write_bytes(damaged)
        with suppress(ZooError):
            stored = import_folder(folder, file="model.onnx").store(folder / "store")
            assert onnx.load(stored).graph.output
