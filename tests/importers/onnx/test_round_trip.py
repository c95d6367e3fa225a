"""What onnxruntime computes from the source, it computes from the stored model."""

import shutil
import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import numpy_helper

from support.graphs import parse, run, save
from support.onnx_import import import_folder

X = {"x": np.array([[1, -2]], np.float32)}
ML = {"ai.onnx.ml": 1}


def assert_survives(model, inputs, folder):
    source = folder / "source" / "model.onnx"
    source.parent.mkdir()
    source.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    stored = import_folder(source.parent).store(folder / "store")
    np.testing.assert_equal(run(stored, inputs), run(source, inputs))
    # Passes and exporters load the stored graph again.
    np.testing.assert_equal(run(ir.load(stored), inputs), run(source, inputs))
    return onnx.load(stored)


def test_maps_and_sequences_keep_their_types(tmp_path):
    model = parse(
        """g (map(string, float) row) => (seq(map(int64, float)) y) {
            x = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (row)
            y = ai.onnx.ml.ZipMap <classlabels_int64s = [4, 7]> (x)
        }""",
        domains=ML,
    )
    stored = assert_survives(model, {"row": {"b": 2.0}}, tmp_path)
    assert stored.graph.input[0].type == model.graph.input[0].type
    assert stored.graph.output[0].type == model.graph.output[0].type


def test_a_large_string_tensor_stays_in_the_graph(tmp_path):
    model = parse("g (int64[1] i) => (string[1] y) { y = Gather (words, i) }")
    words = np.array([f"mot numéro {n}" for n in range(999)], object)
    model.graph.initializer.append(numpy_helper.from_array(words, "words"))
    assert_survives(model, {"i": np.array([998])}, tmp_path)


def test_bytes_that_are_no_utf8_survive(tmp_path):
    model = parse(
        """g (string[2] caf_) => (int64[2] y) {
            y = ai.onnx.ml.CategoryMapper <cats_strings = ["caf_", "b"], cats_int64s = [1, 2],
                                           default_string = "caf_", default_int64 = 0> (caf_)
        }""",
        domains=ML,
    )
    model.graph.input[0].name = model.graph.node[0].input[0] = "x"
    model.doc_string = model.graph.node[0].name = "caf_"
    latin1 = model.SerializeToString().replace(b"caf_", b"caf\xe9")
    stored = assert_survives(latin1, {"x": np.array(["b", "c"], object)}, tmp_path)
    assert stored.graph.node[0].attribute[0].strings == [b"caf\xe9", b"b"]


@pytest.mark.parametrize("indices", [[1, 2], [[0, 1], [1, 0]]])
def test_sparse_weights_survive(tmp_path, indices):
    model = parse("g (float[1, 2] x) => (float[1, 2] y) { h = MatMul (x, w) y = MatMul (h, k) }")
    values = numpy_helper.from_array(np.array([3, 5], np.float32), "w")
    sparse = onnx.helper.make_sparse_tensor(
        values, numpy_helper.from_array(np.array(indices)), [2, 2]
    )
    model.graph.sparse_initializer.append(sparse)
    model.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["k"], sparse_value=sparse))
    assert_survives(model, X, tmp_path)


def test_functions_with_default_attributes_survive(tmp_path):
    text = """g (float[1, 2] x) => (float[1, 2] y) {
            h = local.leaky (x)
            y = local.leaky <slope = 0.25> (h)
        }
        <domain: "local", opset_import: ["": 19]>
        leaky <slope: float = 0.5> (p) => (q) { q = LeakyRelu <alpha: float = @slope> (p) }"""
    assert_survives(parse(text, 19, domains={"local": 1}), X, tmp_path)


def test_an_undeclared_domain_survives(tmp_path):
    text = "g (float[1, 2] x) => (float[1, 2] y) { y = com.microsoft.Gelu (x) }"
    assert_survives(parse(text), X, tmp_path)


def test_an_input_that_is_an_output_keeps_its_shape(tmp_path):
    model = parse("g (float[1, 2] x) => (float[] x, float[1, 2] y) { y = Neg (x) }")
    stored = assert_survives(model, X, tmp_path)
    assert stored.graph.input[0] == model.graph.input[0]


def test_a_file_from_before_opsets_gets_the_first(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = Elu <alpha = 2.0> (x) }", ir_version=1)
    model.ClearField("opset_import")
    model.graph.node[0].attribute[0].ClearField("type")
    save(model, tmp_path / "model.onnx")
    stored = onnx.load(import_folder(tmp_path).store(tmp_path / "store"))
    onnx.checker.check_model(stored)
    assert (stored.opset_import[0].version, stored.graph.node[0].attribute[0].f) == (1, 2.0)


def test_an_unknown_operator_is_no_error(tmp_path):
    model = parse("g (float[2] x) => (float[2] y) { y = acme.Warp (x) }", domains={"acme": 3})
    save(model, tmp_path / "model.onnx")
    imported = import_folder(tmp_path)
    assert imported.conversion.already_onnx
    assert onnx.load(imported.store(tmp_path / "store")).graph.node == model.graph.node


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_sidecars_are_found_wherever_tensors_are_and_behind_the_hubs_links(tmp_path, link):
    model = parse(
        """g (bool c) => (float[2000] y) <float[1] a = {0}> {
            b = Constant <value = float[1] {0}> ()
            d = If (c) <then_branch = t () => (float[2000] u) <float[1] w = {0}> { u = Add (w, a) },
                        else_branch = e () => (float[2000] v) { v = Neg (a) }>
            y = local.shift (b, d)
        }
        <domain: "local", opset_import: ["": 17]>
        shift (p, q) => (r) { k = Constant <value = float[1] {0}> () r = Sum (p, q, k) }""",
        domains={"local": 1},
    )
    tensors = {
        "model.onnx_data": model.graph.initializer[0],
        "parts/constant": model.graph.node[0].attribute[0].t,
        "./branch.bin": model.graph.node[1].attribute[0].g.initializer[0],
        "function.bin": model.functions[0].node[0].attribute[0].t,
    }
    weights = np.arange(2000, dtype=np.float32)
    snapshot, blobs = tmp_path / "cache/snapshots/abc", tmp_path / "cache/blobs"
    blobs.mkdir(parents=True)
    (snapshot / "onnx/parts").mkdir(parents=True)
    for number, (location, tensor) in enumerate(tensors.items()):
        (blobs / str(number)).write_bytes(b"abc" + (weights * 10**number).tobytes())
        getattr(snapshot / "onnx" / location, link)(blobs / str(number))
        tensor.ClearField("float_data")
        tensor.dims[0], tensor.data_location = 2000, onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location)
        tensor.external_data.add(key="offset", value="3")
    getattr(snapshot / "onnx/model.onnx", link)(save(model, blobs / "graph"))

    imported = import_folder(snapshot)
    stored = imported.store(tmp_path / "store")
    shutil.rmtree(tmp_path / "cache")
    assert imported.plan.files[0] == "onnx/model.onnx"
    assert len(imported.plan.files) == 5
    np.testing.assert_array_equal(run(stored, {"c": np.array(True)})["y"], weights * 1111)


def test_weights_are_streamed_to_the_store(tmp_path):
    size = 2**26
    model = parse("g (int64[1] i) => (uint8[1] y) { y = Gather (w, i) }")
    weight = model.graph.initializer.add(name="w", data_type=2, dims=[size], data_location=1)
    weight.external_data.add(key="location", value="w")
    save(model, tmp_path / "model.onnx")
    with (tmp_path / "w").open("wb") as file:
        file.seek(size - 1)
        file.write(b"\x07")
    tracemalloc.start()
    try:
        stored = import_folder(tmp_path).store(tmp_path / "store")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < size / 4
    assert run(stored, {"i": np.array([size - 1])})["y"] == 7


@pytest.mark.parametrize(
    ("name", "repairs"),
    [
        ("bert_squad_keras2onnx", []),
        ("byte_sb_bidi_lstm", []),
        ("flaubert_fused", []),
        ("keras_tf2onnx", []),
        ("mnist_cntk_opset8", ["initializer-inputs"]),
        ("ort_fused_attention", ["opset-imports", "sort-nodes"]),
        ("skl2onnx_lr_mnist", ["default-domain"]),
    ],
)
def test_real_files_survive(corpus, tmp_path, name, repairs):
    imported = import_folder(corpus / "onnx" / name)
    inputs = imported.draw_inputs()
    assert imported.repairs == repairs
    expected = run(corpus / "onnx" / name / "model.onnx", inputs)
    np.testing.assert_equal(run(imported.store(tmp_path), inputs), expected)
