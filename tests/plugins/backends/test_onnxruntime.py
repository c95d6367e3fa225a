import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import onnx
import pytest

from support.single_nodes import assert_same, normal, on_onnxruntime, parse, single_node
from zoo.plugin import UsageError, ZooError
from zoo_plugins.backends.ort.backend import CpuBackend
from zoo_plugins.backends.ort.messages import readable


def test_telemetry_is_off_before_the_runtime_is_imported():
    script = """
import os, sys
def spy(event, args):
    if event == "import" and args[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"), flush=True)
        os._exit(0)
sys.addaudithook(spy)
import zoo_plugins.backends.ort.backend
"""
    environment = {k: v for k, v in os.environ.items() if k != "ORT_DISABLE_TELEMETRY"}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment).strip() == b"1"


def test_options_reach_the_runtime():
    options = CpuBackend(threads=3, optimize="basic", arena=False).session_options()
    assert not options.enable_cpu_mem_arena
    assert options.intra_op_num_threads == 3
    assert options.graph_optimization_level.name == "ORT_ENABLE_BASIC"


@pytest.mark.parametrize("options", [{"threads": -1}, {"threads": 10**6}, {"optimize": "fast"}])
def test_a_wrong_option_is_a_usage_error(options):
    with pytest.raises(UsageError):
        CpuBackend(**options)


def test_threads_share_a_session(tmp_path):
    onnx.save(parse("g (float[N] x) => (float[N] y) { y = Neg (x) }"), tmp_path / "model.onnx")
    session = CpuBackend(threads=1).load(tmp_path / "model.onnx")
    inputs = [normal(size) for size in range(1, 50)]
    with ThreadPoolExecutor(4) as pool:
        for x, outputs in zip(
            inputs, pool.map(lambda x: session.run({"x": x}), inputs), strict=True
        ):
            assert_same(outputs, {"y": -x})


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (
            single_node("Reshape", [normal(3), [5]]),
            "Reshape node 'node': The input tensor cannot be reshaped to the requested shape. "
            "Input shape:{3}, requested shape:{5}",
        ),
        (
            single_node("Add", [normal(3), normal(2)]),
            "Add node 'node': Attempting to broadcast an axis by a dimension other than 1. 2 by 3",
        ),
        (
            single_node("MaxPool", [normal(1, 1, 3)], kernel_shape=[2], auto_pad="odd"),
            "Unknown AutoPadType String",
        ),
        (single_node("Neg", [normal(3)], opset=99), "Opset 99 is too new."),
        (single_node("acme.Frob", [normal(3)]), "acme:Frob(-1) is not a registered function/op"),
    ],
)
def test_an_error_is_its_cause_and_nothing_is_logged(case, message, capfd):
    with pytest.raises(ZooError) as caught:
        on_onnxruntime(*case)
    assert caught.value.message.startswith(message)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    "place",
    [
        r"D:\a\onnxruntime\core\tile.cc:31 onnxruntime::Tile::Compute",
        "tile.cc:31 Compute",
        "/src/tile.h:31 Status ort::Tile<T>::Compute(Context*) const [with T = float; U = int[2]]",
        "/src/tile.cc:31 ort::Tile::Run(std::function<void(int)>)::<lambda(int)>",
    ],
)
def test_each_compilers_form_of_a_source_place_is_removed(place):
    message = f"[ONNXRuntimeError] : 1 : FAIL : {place} Repeats (2) is too short"
    assert readable(message) == "Repeats (2) is too short"
