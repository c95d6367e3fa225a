"""Finding the pair, reading every layout, and refusing files that are damaged or do not match."""

import numpy as np
import pytest

from support.graphs import run
from support.mxnet_files import ANSWERS, convert, params_bytes, write_model
from support.onnx_import import request_for
from zoo._base.events import collected_notes
from zoo.plugin import ZooError
from zoo_importers.mxnet.choice import choose_pair
from zoo_importers.mxnet.params import read_params

MATRIX = [[1, 0], [0, 0], [0, 3]]
DENSE = [("fc", "FullyConnected", "data w", {"num_hidden": 3, "no_bias": True})]


def arrays_of(content, folder):
    (folder / "net.params").write_bytes(content)
    return {k: v.read() for k, v in read_params(folder / "net.params", "net.params").items()}


def test_every_type_and_storage_that_mxnet_writes(tmp_path):
    arrays = arrays_of(ANSWERS["file/v2"].tobytes(), tmp_path)
    assert len(arrays) == 11
    for name, array in arrays.items():
        assert array.dtype.name == ("float32" if name in ("csr", "row_sparse") else name)
        np.testing.assert_array_equal(array, np.array(MATRIX).astype(array.dtype))


def test_numpy_shapes_have_scalars(tmp_path):
    arrays = arrays_of(ANSWERS["file/v3"].tobytes(), tmp_path)
    assert {name: array.tolist() for name, array in arrays.items()} == {
        "matrix": MATRIX,
        "scalar": 7,
    }


@pytest.mark.parametrize("mark", [None, 0xF993FAC8])
def test_old_arrays_with_any_prefix(tmp_path, mark):
    content = params_bytes({"arg:a": MATRIX, "aux:b": [2], "c": [3]}, mark)
    arrays = arrays_of(content, tmp_path)
    assert {name: array.tolist() for name, array in arrays.items()} == {
        "a": MATRIX,
        "b": [2],
        "c": [3],
    }


def test_params_cut_anywhere_are_refused(tmp_path):
    content = ANSWERS["file/v2"].tobytes()
    for size in range(0, len(content), 3):
        with pytest.raises(ZooError, match=r"net\.params is truncated"):
            arrays_of(content[:size], tmp_path)


@pytest.mark.parametrize(
    "text", ['{"nodes": [{"op": "nu', "[]", '{"nodes": [], "heads": [[0, 0]]}']
)
def test_a_damaged_symbol_is_named(tmp_path, text):
    write_model(tmp_path, DENSE, {"w": MATRIX})
    (tmp_path / "net-symbol.json").write_text(text)
    with pytest.raises(ZooError, match=r"net-symbol\.json is truncated, damaged"):
        convert(tmp_path)


@pytest.mark.parametrize(
    ("weights", "problem"),
    [
        ({"other": MATRIX}, "lacks w"),
        ({"w": MATRIX[:2]}, r"w has the shape \[2, 2\], not \[3, \?\]"),
        ({"w": MATRIX, "stage4_weight": [1]}, "no place for stage4_weight"),
    ],
)
def test_the_weights_of_another_model_are_refused(tmp_path, weights, problem):
    write_model(tmp_path, DENSE, weights)
    with pytest.raises(ZooError, match=rf"net-0000\.params does not match net-symbol.*{problem}"):
        convert(tmp_path)


def test_everything_unsupported_is_named_at_once(tmp_path):
    layers = [
        ("a", "Correlation", "data data", {}),
        ("b", "Activation", "a", {"act_type": "swish"}),
        ("c", "softmax", "b", {"sharpness": 2, "__ctx_group__": "gpu", "lr_mult": 2}),
        ("d", "Custom", "c", {"op_type": "proposal"}),
    ]
    write_model(tmp_path, layers, {})
    with pytest.raises(ZooError) as caught:
        convert(tmp_path)
    assert caught.value.message.partition(": ")[2].split(", ") == [
        "the operator Correlation",
        "Activation with act_type=swish",
        "softmax with the unknown attribute sharpness",
        "the custom operator proposal",
    ]


@pytest.mark.parametrize("key", ["param", "attr"])
def test_old_symbols_have_no_nodes_for_running_statistics(tmp_path, key):
    layers = [("bn", "BatchNorm", "data bn_gamma bn_beta", {"eps": 0, "fix_gamma": "True"})]
    weights = {"bn_gamma": [5], "bn_beta": [1], "aux:bn_moving_mean": [3], "aux:bn_moving_var": [4]}
    write_model(tmp_path, layers, weights, key=key)
    model = convert(tmp_path).graphs["model"].model
    assert run(model, {"data": np.float32([[7]])})["bn_output"] == (7 - 3) / 2 + 1


def test_the_last_epoch_is_taken_and_said(tmp_path):
    for epoch in (2, 9999, 10000):
        write_model(tmp_path, DENSE, {"w": MATRIX}, epoch=epoch)
    with collected_notes() as notes:
        assert choose_pair(request_for(tmp_path)) == ("net-symbol.json", "net-10000.params")
    assert "last of 3 epochs, net-10000.params" in str(notes)
    chosen = choose_pair(request_for(tmp_path, file="net-0002.params"))
    assert chosen == ("net-symbol.json", "net-0002.params")


def test_several_models_need_a_choice(tmp_path):
    for prefix in ("net", "net-2"):
        write_model(tmp_path, DENSE, {"w": MATRIX}, prefix=prefix)
    assert "--file" in choose_pair(request_for(tmp_path)).hint
    chosen = choose_pair(request_for(tmp_path, file="net-symbol.json"))
    assert chosen == ("net-symbol.json", "net-0000.params")
    (tmp_path / "net-0000.params").unlink()
    assert "no weights" in choose_pair(request_for(tmp_path, file="net-symbol.json")).reason


def test_renamed_files_still_make_a_pair(tmp_path):
    write_model(tmp_path, DENSE, {"w": MATRIX})
    (tmp_path / "net-symbol.json").rename(tmp_path / "graph.json")
    assert choose_pair(request_for(tmp_path)) == ("graph.json", "net-0000.params")
