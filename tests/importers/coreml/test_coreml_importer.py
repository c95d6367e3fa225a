"""Finding a Core ML model, saying what is wrong with it, and importing it whole."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

from support.checkpoint_imports import request_for, run
from support.command_line import hide_modules, zoo
from support.coreml_imports import assert_close, convert, inspect
from support.saved_programs import ct, mb, mil, normal, save_program
from zoo.plugin import DimRange, Unavailable, ValueRange, ZooError
from zoo_importers.coreml.importer import CoreMlImporter

SPEC = "Data/com.apple.CoreML/model.mlmodel"
WEIGHTS = "Data/com.apple.CoreML/weights/weight.bin"
TABLE = normal(50, 8)


def converted(program, path, target=ct.target.iOS17, **options):
    """As users convert: in float16, with all of coremltools' passes."""
    model = ct.convert(program, minimum_deployment_target=target, skip_model_load=True, **options)
    model.save(str(path))
    return path


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    length = ct.RangeDim(2, 40, default=8)
    specs = [mb.TensorSpec((1, length.symbol), mil.types.int32) for _ in range(2)]

    @mb.program(input_specs=specs, opset_version=ct.target.iOS17)
    def program(input_ids, attention_mask):
        mask = mb.expand_dims(x=mb.cast(x=attention_mask, dtype="fp32"), axes=[-1])
        return mb.mul(x=mb.gather(x=TABLE, indices=input_ids), y=mask, name="last_hidden_state")

    inputs = [
        ct.TensorType(name, (1, length), np.int32) for name in ("input_ids", "attention_mask")
    ]
    return converted(program, tmp_path_factory.mktemp("saved") / "words.mlpackage", inputs=inputs)


@pytest.fixture
def package(embedder, tmp_path):
    return shutil.copytree(embedder, tmp_path / embedder.name)


def edit_spec(package, edit):
    spec = ct.proto.Model_pb2.Model.FromString((package / SPEC).read_bytes())
    edit(spec)
    (package / SPEC).write_bytes(spec.SerializeToString())


def operations(spec):
    return spec.mlProgram.functions["main"].block_specializations["CoreML7"].operations


def test_a_float16_program_keeps_its_ranges_and_computes_in_float32(embedder):
    conversion = convert(embedder)
    graph, ids = conversion.graphs["model"], np.int32([[49, 0, 7]])
    assert graph.dims == {"sequence": DimRange(2, 40)}
    assert graph.values == {"input_ids": ValueRange(0, 49), "attention_mask": ValueRange(1, 1, 0)}
    assert inspect(embedder).task == "feature-extraction"
    [hidden] = run(conversion, {"input_ids": ids, "attention_mask": np.int32([[1, 1, 0]])}).values()
    assert hidden.dtype == np.float32
    assert_close([hidden], TABLE.astype(np.float16)[ids] * [[1], [1], [0]])


def test_enumerated_shapes_become_a_range(tmp_path):
    sizes = ct.EnumeratedShapes([(1, 4), (1, 16), (1, 8)])
    options = {"shapes": {"x": sizes.symbolic_shape}, "inputs": [ct.TensorType("x", sizes)]}
    saved = save_program(tmp_path, lambda x: mb.relu(x=x), {"x": normal(1, 4)}, **options)
    assert list(convert(saved).graphs["model"].dims.values()) == [DimRange(4, 16)]


def test_a_state_goes_in_and_comes_out_updated(tmp_path):
    specs = [mb.TensorSpec((3,), mil.types.fp16), mb.StateTensorSpec((3,), mil.types.fp16)]

    @mb.program(input_specs=specs, opset_version=ct.target.iOS18)
    def program(x, total):
        before = mb.read_state(input=total)
        after = mb.coreml_update_state(state=total, value=mb.add(x=before, y=x))
        return mb.mul(x=after, y=before, name="y")

    conversion = convert(converted(program, tmp_path / "sum.mlpackage", ct.target.iOS18))
    outputs = run(conversion, {"x": np.float32([1, 2, 3]), "total": np.float32([2, 2, 2])})
    assert {name: value.tolist() for name, value in outputs.items()} == {
        "y": [6, 8, 10],
        "total_out": [3, 4, 5],
    }


def test_the_task_and_labels_of_an_export_come_back(package):
    stamp = {"zoo.task": "token-classification", "zoo.labels": '["a", "b"]'}
    edit_spec(package, lambda spec: spec.description.metadata.userDefined.update(stamp))
    assert inspect(package).task == "token-classification"
    assert list(convert(package).labels) == ["a", "b"]


def test_a_zipped_package_imports_verified(package, tmp_path):
    archive = shutil.make_archive(tmp_path / "words.mlpackage", "zip", tmp_path, package.name)
    [model] = zoo("import", archive, "--json").json["models"]
    assert (model["name"], model["verification"]["status"]) == ("words", "verified")
    assert model["verification"]["reference"].startswith("coremltools")


def test_a_picture_reaches_a_classifier_scaled_and_in_its_channel_order(tmp_path):
    @mb.program(input_specs=[mb.TensorSpec((1, 3, 8, 8))], opset_version=ct.target.iOS17)
    def program(picture):
        return mb.softmax(x=mb.reduce_mean(x=picture, axes=[2, 3]))

    picture = ct.ImageType("picture", (1, 3, 8, 8), 1 / 64, [0.5, 0, -1], ct.colorlayout.BGR)
    labels = ct.ClassifierConfig(["blue", "grün", "red"])
    saved = converted(
        program, tmp_path / "hue.mlpackage", inputs=[picture], classifier_config=labels
    )
    Image.new("RGB", (20, 10), (255, 64, 0)).save(tmp_path / "red.png")
    [model] = zoo("import", saved, "--json").json["models"]
    assert model["verification"]["status"] == "verified"
    result = zoo("run", "hue", "--image", tmp_path / "red.png", "--json").json["result"]
    odds = np.exp([255 / 64 - 1, 1, 0.5])
    assert [each["label"] for each in result] == ["red", "grün", "blue"]
    assert [each["score"] for each in result] == pytest.approx(odds / odds.sum(), abs=1e-3)


def test_basic_pitch_matches_the_bundle_beside_it(corpus):
    [model] = zoo("import", corpus / "coreml/basic_pitch", "--json").json["models"]
    assert model["verification"]["status"] == "verified"
    assert "io.npz" in model["verification"]["reference"]


def test_only_a_program_has_an_original_without_a_mac(corpus):
    request, importer = request_for(corpus / "coreml/mnist"), CoreMlImporter()
    with pytest.raises(Unavailable, match="Core ML itself"):
        importer.original(request, importer.inspect(request), "model")


def test_several_models_ask_for_a_choice(package, tmp_path):
    shutil.copytree(package, tmp_path / "other.mlpackage")
    decline = inspect(tmp_path)
    assert decline.recognised
    assert "--file other.mlpackage`" in decline.hint
    for file in ("other.mlpackage/Manifest.json", f"other.mlpackage/{SPEC}"):
        assert f"other.mlpackage/{WEIGHTS}" in inspect(tmp_path, file=file).files


def test_a_compiled_model_is_refused_by_name(tmp_path):
    (compiled := tmp_path / "Net.mlmodelc").mkdir()
    (compiled / "coremldata.bin").write_bytes(b"\0")
    for folder in (tmp_path, compiled):
        assert inspect(folder).recognised
        assert "Net.mlmodelc is a compiled" in inspect(folder).reason


def test_another_manifest_is_not_taken_for_a_package(tmp_path):
    (tmp_path / "Manifest.json").write_text("{}")
    assert not inspect(tmp_path).recognised


@pytest.mark.parametrize("file", [SPEC, WEIGHTS, "Manifest.json"])
@pytest.mark.parametrize("share", [0, 0.6])
def test_a_truncated_file_is_named(package, file, share):
    content = (package / file).read_bytes()
    (package / file).write_bytes(content[: int(len(content) * share)])
    with pytest.raises(ZooError, match=f"{file.split('/')[-1]} is .*damaged"):
        convert(package)


def test_missing_weights_are_named(package):
    (package / WEIGHTS).unlink()
    with pytest.raises(ZooError, match=r"weight\.bin, which is missing"):
        inspect(package)


def test_weights_cannot_lie_outside_the_package(package, tmp_path):
    shutil.copy(package / WEIGHTS, tmp_path / "outside.bin")

    def redirect(spec):
        for value in (each for op in operations(spec) for each in op.attributes.values()):
            if value.HasField("blobFileValue"):
                value.blobFileValue.fileName = "@model_path/../../../outside.bin"

    edit_spec(package, redirect)
    with pytest.raises(ZooError, match="leads outside"):
        inspect(package)


def test_a_manifest_cannot_lead_outside_the_package(package):
    manifest = json.loads((package / "Manifest.json").read_text())
    manifest["itemInfoEntries"][manifest["rootModelIdentifier"]]["path"] = "../../model.mlmodel"
    (package / "Manifest.json").write_text(json.dumps(manifest))
    with pytest.raises(ZooError, match="leads outside"):
        inspect(package)


def test_all_unknown_operations_are_named_at_once(package):
    def add(spec):
        operations(spec).add(type="random_normal")
        operations(spec).add(type="crop_resize")
        name = operations(spec).add(type="custom_layer").inputs["class_name"].arguments.add()
        name.value.immediateValue.tensor.strings.values.append("Swish")

    edit_spec(package, add)
    with pytest.raises(ZooError, match="random_normal, crop_resize, the custom layer Swish"):
        inspect(package)


def test_arguments_that_are_not_understood_are_named_at_once(tmp_path):
    def build(x):
        zeros = {name: np.zeros((1, 1), np.float32) for name in ("initial_h", "initial_c")}
        weights = {"weight_ih": normal(4, 3), "weight_hh": normal(4, 1)}
        most = mb.scatter(data=x, indices=[0, 0], updates=x, mode="max")
        return mb.lstm(x=most, clip=1.0, **zeros, **weights)[0]

    with pytest.raises(ZooError, match="scatter with mode max, lstm with clip"):
        convert(save_program(tmp_path, build, {"x": normal(2, 1, 3)}))


def test_without_coremltools_the_error_says_how_to_get_it(embedder, tmp_path):
    done = zoo("import", embedder, env=hide_modules(tmp_path, "coremltools"), expect=3)
    assert "pip install coremltools" in done.err


@pytest.mark.parametrize("by_flag", [False, True])
def test_a_package_is_named_like_a_file_and_finds_its_bundle(corpus, by_flag):
    folder = corpus / "coreml" / "basic_pitch"
    arguments = (folder, "--file", "nmp.mlpackage") if by_flag else (folder / "nmp.mlpackage",)
    (model,) = zoo("import", *arguments, "--json").json["models"]
    assert "io.npz" in model["verification"]["reference"]
