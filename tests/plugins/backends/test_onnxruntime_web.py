"""The WebAssembly build, and the Node process that it runs in."""

import os
import select
import signal
import subprocess
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

from support.command_line import zoo
from support.graphs import parse, save
from support.npm import require_npm
from zoo._base.errors import Trouble
from zoo.plugin import ZooError
from zoo_plugins.backends.ort_web.backend import WebBackend

require_npm("onnxruntime-web")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")

X = np.float32([1, 2])
NEGATION = "g (float[2] x) => (float[2] y) { y = Neg (x) }"
ENDLESS = """
    g (float[2] x) => (float[2] y) <bool yes = {1}> {
        y = Loop ("", yes, x) <body = b (int64 i, bool on, float[2] a) => (bool go, float[2] c) {
            go = Identity (on)  c = Neg (a)
        }>
    }"""


@pytest.fixture
def load(tmp_path):
    def load(text, opset=21, **options):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.onnx"
        return WebBackend(**options).load(save(parse(text, opset), path))

    return load


def servers_under(process):
    lists = Path(f"/proc/{process}").glob("task/*/children")
    children = [int(child) for each in lists for child in each.read_text().split()]
    return [c for c in children if b"server.cjs" in Path(f"/proc/{c}/cmdline").read_bytes()]


@pytest.mark.parametrize("dtype", ["bool", "int16", "uint16", "uint32", "uint64", "float16"])
def test_each_type_travels_whole(load, dtype):
    x = np.frombuffer(b"\1\0\1\1" * 12, dtype).reshape(2, -1)
    y = load(f"g ({dtype}[A, B] x) => ({dtype}[B, A] y) {{ y = Transpose (x) }}").run({"x": x})
    np.testing.assert_array_equal(y["y"], x.T, strict=True)


def test_text_travels_whole(load):
    x = np.array([["é\n猫", ""], ["\nzoo:", "🙂"]], object)
    y = load("g (string[2, 2] x) => (string[2, 2] y) { y = Transpose (x) }").run({"x": x})["y"]
    assert y.tolist() == x.T.tolist()


def test_an_odd_count_of_four_bit_values(load):
    session = load("g (int4[3] x) => (float[3] y) <float s = {0.5}> {y = DequantizeLinear (x, s)}")
    assert session.run({"x": np.array([-8, 7, 3], ml_dtypes.int4)})["y"].tolist() == [-4, 3.5, 1.5]


def test_several_threads_give_the_same(load):
    x = np.random.default_rng(0).standard_normal((200, 200), np.float32)
    session = load("g (float[N, N] x) => (float[N, N] y) { y = MatMul (x, x) }", threads=2)
    np.testing.assert_allclose(session.run({"x": x})["y"], x @ x, atol=1e-4)


def test_a_type_that_it_lacks_is_named(load):
    with pytest.raises(ZooError, match="bfloat16"):
        load("g (float[2] x) => (bfloat16[2] y) { y = Cast <to = 16> (x) }").run({"x": X})


def test_a_sequence_is_refused_by_name(load):
    with pytest.raises(ZooError, match="the output y is of the type sequence"):
        load("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x) }")


def test_weights_outside_the_folder_are_not_read(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Mul (x, w) }")
    weight = model.graph.initializer.add(name="w", data_type=1, dims=[2])
    weight.data_location = onnx.TensorProto.EXTERNAL
    weight.external_data.add(key="location", value="../w.bin")
    X.tofile(tmp_path / "w.bin")
    with pytest.raises(ZooError, match="outside the model's folder"):
        WebBackend().load(save(model, tmp_path / "inner/model.onnx"))


@pytest.mark.parametrize("count", [2**30 - 2**16, 2**31])
def test_more_than_its_address_space_is_an_error_that_others_outlive(load, count):
    other = load(NEGATION)
    session = load("""g (int64[1] n) => (float y) {
        z = ConstantOfShape (n)  y = ReduceMax <keepdims = 0> (z) }""")
    with pytest.raises(ZooError, match="at most 4 GB"):
        session.run({"n": np.int64([count])})
    assert session.run({"n": np.int64([3])})["y"] == 0
    assert other.run({"x": X})["y"].tolist() == [-1, -2]


@on_linux
def test_a_killed_node_is_an_error_that_others_outlive(load):
    other, endless = load(NEGATION), load(ENDLESS)
    pids = servers_under(os.getpid())
    threading.Timer(0.5, lambda: [os.kill(pid, signal.SIGKILL) for pid in pids]).start()
    with pytest.raises(ZooError, match=r"Node crashed \(SIGKILL\)") as caught:
        endless.run({"x": X})
    assert caught.value.trouble is Trouble.KILLED
    assert other.run({"x": X})["y"].tolist() == [-1, -2]


@on_linux
def test_a_busy_node_dies_with_its_parent(tmp_path):
    program = """if True:
        import pathlib, sys, threading, numpy
        from zoo_plugins.backends.ort_web.backend import WebBackend
        session = WebBackend().load(pathlib.Path(sys.argv[1]))
        threading.Timer(0.2, lambda: print(flush=True)).start()
        session.run({"x": numpy.ones(2, "f4")})"""
    command = [sys.executable, "-c", program, save(parse(ENDLESS), tmp_path / "model.onnx")]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        (node,) = map(os.pidfd_open, servers_under(parent.pid))
        parent.kill()
    if not select.select([node], [], [], 30)[0]:
        signal.pidfd_send_signal(node, signal.SIGKILL)
        pytest.fail("Node outlived its parent")


def test_a_report_says_whether_a_model_runs_there():
    save(parse(NEGATION), "plain.onnx")
    save(parse("g (float[2] x) => (seq(float[2]) y) { y = SequenceConstruct (x) }"), "list.onnx")
    arguments = ("plain.onnx", "list.onnx", "--backend", "onnxruntime-web", "--json")
    models = zoo("coverage", "report", *arguments, expect=None).json["models"]
    statuses = {model["name"]: model["results"]["onnxruntime-web"]["status"] for model in models}
    assert statuses == {"plain.onnx": "ok", "list.onnx": "unsupported"}
