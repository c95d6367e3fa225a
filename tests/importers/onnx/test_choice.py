import pickle
import zipfile

import pytest

from support.graphs import parse, save
from support.onnx_import import request_for
from zoo._base.events import collected_notes
from zoo.plugin import Decline, ZooError
from zoo_importers.onnx.importer import OnnxImporter

RELU = "g (float[N] x) => (float[N] y) { y = Relu (x) }"


def inspect(folder, names=(), **choices):
    for name in names:
        save(parse(RELU), folder / name)
    return OnnxImporter().inspect(request_for(folder, **choices))


@pytest.mark.parametrize(
    ("plain", "others"),
    [
        (
            "onnx/model.onnx",
            ["onnx/model_fp16.onnx", "onnx/model_q4f16.onnx", "onnx/model_bnb4.onnx"],
        ),
        ("onnx/model.onnx", ["onnx/model_O2.onnx", "onnx/model_qint8_avx512_vnni.onnx"]),
        ("onnx/model.onnx", ["model.onnx", "onnx/model_quantized.onnx", "onnx/model_uint8.onnx"]),
        ("resnet50-v1-12.onnx", ["resnet50-v1-12-int8.onnx", "resnet50-v1-12-qdq.onnx"]),
        ("fp32/net.onnx", ["fp16/net.onnx"]),
        ("opt-125m.onnx", ["opt-125m.quant.onnx"]),
    ],
)
def test_the_plain_file_is_chosen_aloud_and_fetched_alone(tmp_path, plain, others):
    fetched = set()
    with collected_notes() as notes:
        plan = inspect(tmp_path, [plain, *others], download=fetched.add)
    assert list(plan.files) == [plain]
    assert fetched == {plain}
    assert plain in notes[0]


@pytest.mark.parametrize(
    "names",
    [
        ["decoder.onnx", "encoder.onnx", "joiner.onnx"],
        ["model_fp16.onnx", "model_int8.onnx"],
    ],
)
def test_without_one_plain_file_all_are_listed(tmp_path, names):
    with pytest.raises(ZooError) as raised:
        inspect(tmp_path, names)
    assert all(name in raised.value.message for name in names)
    assert "--file" in raised.value.hint


def parts(ending, *stems):
    return [f"onnx/{stem}{ending}.onnx" for stem in stems]


@pytest.mark.parametrize(("file", "ending"), [(None, ""), ("*_int8.onnx", "_int8")])
def test_the_parts_of_one_model_are_chosen_together(tmp_path, file, ending):
    stems = ("encoder_model", "decoder_model_merged", "decoder_model", "decoder_with_past_model")
    names = [name for each in ("", "_fp16", "_int8") for name in parts(each, *stems)]
    assert list(inspect(tmp_path, names, file=file).files) == parts(ending, *stems[:2])


def test_the_only_file_is_taken_whatever_it_is_called(tmp_path):
    (tmp_path / "._NET_INT8.ONNX").write_bytes(b"a resource fork")
    assert inspect(tmp_path, ["NET_INT8.ONNX"]).files[0] == "NET_INT8.ONNX"


@pytest.mark.parametrize("name", ["model.pb", "model.json", "download"])
def test_a_given_file_is_recognised_by_its_content(tmp_path, name):
    assert inspect(tmp_path, [name, "model.onnx"], file=name).files[0] == name


def test_other_formats_are_declined(tmp_path):
    assert isinstance(inspect(tmp_path), Decline)
    with zipfile.ZipFile(tmp_path / "model.pt", "w") as archive:
        archive.writestr("data.pkl", "")
    (tmp_path / "renamed.onnx").write_bytes(pickle.dumps({}))
    # Core ML's files also start with a version number.
    (tmp_path / "model.mlmodel").write_bytes(b"\x08\x04\x12\x02\x0a\x00\xa2\x1f\x00")
    for name in ("model.pt", "model.mlmodel", "model.mlpackage"):
        assert not inspect(tmp_path, file=name).recognised
    assert "pickle" in inspect(tmp_path, file="renamed.onnx").reason


def test_a_mistyped_file_gets_the_list_of_real_ones(tmp_path):
    with pytest.raises(ZooError) as raised:
        inspect(tmp_path, ["onnx/model.onnx"], file="model.onnx")
    assert "onnx/model.onnx" in raised.value.hint
