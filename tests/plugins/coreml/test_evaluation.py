"""Evaluating a saved package: precision, weights, shapes and refusals."""

import subprocess
import sys
from importlib.util import find_spec

import numpy as np
import pytest

if not find_spec("coremltools"):
    pytest.skip("coremltools is not installed", allow_module_level=True)

from support.saved_programs import ct, mb, mil, normal, save_program
from zoo.plugin import Unavailable, ZooError
from zoo_coreml.evaluation import evaluate

X = {"x": normal(2, 8)}


def test_basic_pitch_gives_its_published_answers(corpus):
    folder = corpus / "coreml/basic_pitch"
    right = np.load(folder / "io.npz")
    manifest = folder / "nmp.mlpackage/Manifest.json"
    written = manifest.stat().st_mtime_ns
    session = evaluate(manifest.parent)
    outputs = session.run({"input_2": right["input_2"]})
    assert session.name == f"coremltools {ct.__version__} and numpy"
    assert set(outputs) == set(right) - {"input_2"}
    for name, found in outputs.items():
        np.testing.assert_allclose(found, right[name], atol=1e-4)
    assert manifest.stat().st_mtime_ns == written


def test_float16_overflows_only_when_asked_to(tmp_path):
    def build(x):
        return mb.mul(x=mb.cast(x=x, dtype="fp16"), y=np.float16(1000))

    inputs = {"x": np.array([1.0001, 100], np.float32)}
    package = save_program(tmp_path, build, inputs)
    wide = evaluate(package)
    assert wide.name == f"coremltools {ct.__version__}"
    np.testing.assert_allclose(wide.run(inputs)["y0"], [1000.1, 100_000], rtol=1e-6)
    rounded = evaluate(package, half=True).run(inputs)["y0"]
    assert (rounded.dtype, rounded.tolist()) == (np.float32, [1000, np.inf])


def test_each_call_has_its_own_sizes(tmp_path):
    def build(x):
        length = mb.gather(x=mb.shape(x=x), indices=[1])
        positions = mb.range_1d(start=0, end=mb.squeeze(x=length), step=1)
        summed = mb.add(x=x, y=mb.cast(x=positions, dtype="fp32"))
        return mb.reshape(x=summed, shape=mb.concat(values=[length, [-1]], axis=0))

    flexible = [ct.TensorType("x", (2, ct.RangeDim(1, 16)))]
    shapes = {"x": (2, mil.get_new_symbol())}
    session = evaluate(save_program(tmp_path, build, X, shapes=shapes, inputs=flexible))
    for length in (3, 1, 11):
        x = normal(2, length)
        expected = (x + np.arange(length)).reshape(length, 2)
        np.testing.assert_allclose(session.run({"x": x})["y0"], expected, rtol=1e-6)


def test_compressed_weights_of_ios_16(tmp_path):
    codes, scales = np.array([[1, -2], [3, 4]], np.int8), np.array([0.5, 2], np.float16)
    table = np.array([1, 2, 4, 8], np.float32)

    def build(x):
        return [
            mb.constexpr_affine_dequantize(
                quantized_data=codes, zero_point=np.int8(1), scale=scales, axis=0
            ),
            mb.constexpr_lut_to_dense(
                indices=np.array([0b00_01_11_10], np.uint8), lut=table, shape=np.uint32([2, 2])
            ),
            mb.constexpr_sparse_to_dense(
                nonzero_data=table[2:], mask=np.array([0b1001], np.uint8), shape=np.uint32([2, 2])
            ),
        ]

    found = evaluate(save_program(tmp_path, build, X, target=ct.target.iOS16)).run(X)
    expected = [[[0, -1.5], [4, 6]], [[4, 8], [2, 1]], [[4, 0], [0, 8]]]
    assert [value.tolist() for value in found.values()] == expected


def test_compressed_weights_of_ios_18_may_be_nested(tmp_path):
    types = mil.types

    def build(x):
        table = mb.constexpr_blockwise_shift_scale(
            data=np.array([1, 2, 3, 4], np.int8).reshape(1, 1, 4, 1),
            scale=np.full((1, 1, 1, 1), 0.5, np.float16),
        )
        indices = np.array([[3, 0], [1, 1]]).astype(types.np_uint2_dtype)
        mask, kept = mb.constexpr_sparse_blockwise_shift_scale(
            data_mask=np.array([[0, 1], [1, 0]]).astype(types.np_uint1_dtype),
            nonzero_data=np.array([3, -1]).astype(types.np_int4_dtype),
            scale=np.array([[2], [4]], np.float32),
        )
        return [
            mb.constexpr_lut_to_dense(indices=indices, lut=table),
            mb.constexpr_sparse_to_dense(nonzero_data=kept, mask=mask),
        ]

    found = evaluate(save_program(tmp_path, build, X)).run(X)
    assert [value.tolist() for value in found.values()] == [[[2, 0.5], [1, 1]], [[0, 6], [-4, 0]]]


@pytest.mark.parametrize("classes", [["cat", "dog", "eel"], [7, 8, 9]])
def test_a_classifier_gives_its_label_and_a_row_of_probabilities(tmp_path, classes):
    inputs = {"x": np.array([[0.25, 0.625, 0.125]], np.float32)}
    config = ct.ClassifierConfig(classes, predicted_feature_name="animal")
    package = save_program(tmp_path, lambda x: x, inputs, classifier_config=config)
    found = {name: value.tolist() for name, value in evaluate(package).run(inputs).items()}
    assert found == {"animal": [classes[1]], "animal_probs": inputs["x"].tolist()}


def test_everything_that_cannot_be_computed_is_named(tmp_path):
    def build(x):
        return mb.random_normal(shape=[2]), mb.random_categorical(x=x)

    with pytest.raises(Unavailable, match="random_categorical, random_normal"):
        evaluate(save_program(tmp_path, build, X))


def test_a_result_that_contradicts_its_declared_shape_is_refused(tmp_path):
    def build(x):
        # coremltools declares this a scalar, since it does not look at the condition's shape.
        return mb.add(x=x, y=mb.select(cond=mb.less(x=x, y=0.0), a=1.0, b=2.0))

    with pytest.raises(ZooError, match=r"select .* shape is \(2, 8\), and the program says \(\)"):
        evaluate(save_program(tmp_path, build, X)).run(X)


def test_inputs_that_core_ml_would_not_take_are_refused(tmp_path):
    ids = np.array([1, 2])
    session = evaluate(save_program(tmp_path, lambda ids: ids, {"ids": ids.astype(np.int32)}))
    assert session.run({"ids": ids})["y0"].dtype == np.int32
    for inputs, message in [
        ({}, "'ids' was not given"),
        ({"ids": ids[:1]}, r"as \(2,\), not \(1,\)"),
        ({"ids": ids << 40}, "do not fit"),
    ]:
        with pytest.raises(ZooError, match=message):
            session.run(inputs)


def test_coremltools_is_imported_silently_and_without_torch():
    script = """if True:
        import sys
        from zoo_coreml.library import coremltools
        coremltools()
        print(sorted({"torch", "transformers", "onnx"} & set(sys.modules)))"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[]\n", "")
