import subprocess
import sys
from importlib.util import find_spec

import pytest

from support.checkpoint_imports import request_for, write_json
from zoo.plugin import Decline, Unavailable, ZooError
from zoo_importers.transformers import survey
from zoo_importers.transformers.importer import TransformersImporter

needs_transformers = pytest.mark.skipif(not find_spec("transformers"), reason="no transformers")
OWN_CODE = {"auto_map": {"AutoModel": "bag.Bag"}}


def repository(folder, model_type, saved, *others, **config):
    write_json(
        folder / "config.json", {"model_type": model_type, "architectures": [saved], **config}
    )
    for name in ("model.safetensors", *others):
        (folder / name).touch()
    return folder


def inspect(folder, fetched=None, **fields):
    return TransformersImporter().inspect(request_for(folder, fetched, **fields))


@needs_transformers
@pytest.mark.parametrize(
    ("model_type", "saved", "config", "task"),
    [
        ("bart", "BartForConditionalGeneration", {}, "text2text-generation"),
        ("t5", "T5WithLMHeadModel", {}, "text2text-generation"),
        ("t5", "T5EncoderModel", {}, "feature-extraction"),
        ("whisper", "WhisperForConditionalGeneration", {}, "automatic-speech-recognition"),
        ("vision-encoder-decoder", "VisionEncoderDecoderModel", {}, "image-to-text"),
        ("mobilebert", "MobileBertForPreTraining", {}, "fill-mask"),
        ("electra", "ElectraForPreTraining", {}, "feature-extraction"),
        ("dinov2", "Dinov2Model", {"num_channels": 3}, "image-feature-extraction"),
        ("detr", "DetrForObjectDetection", {}, "object-detection"),
        ("opt", "OPTForCausalLM", {}, "text-generation"),
    ],
)
def test_the_task_follows_from_the_saved_class(model_type, saved, config, task, tmp_path):
    assert inspect(repository(tmp_path, model_type, saved, **config)).task == task


@needs_transformers
def test_one_copy_of_the_weights_is_planned_and_none_is_fetched(tmp_path):
    others, fetched = ("pytorch_model.bin", "tf_model.h5", "tokenizer.json"), []
    plan = inspect(repository(tmp_path, "mpnet", "MPNetModel", *others), fetched)
    assert plan.files == ("config.json", "model.safetensors", "tokenizer.json")
    assert fetched == ["config.json"]


@needs_transformers
def test_inspecting_imports_no_torch(tmp_path):
    program = """
import pathlib, sys
from zoo.plugin import FileInfo, ImportRequest, Snapshot
from zoo_importers.transformers.importer import TransformersImporter
root = pathlib.Path(sys.argv[1])
files = {path.name: FileInfo(size=1) for path in root.iterdir()}
request = ImportRequest(snapshot=Snapshot(root=root, files=files), scratch=root)
print(TransformersImporter().inspect(request).task, "torch" in sys.modules)
"""
    command = [sys.executable, "-c", program, repository(tmp_path, "mpnet", "MPNetForMaskedLM")]
    assert subprocess.check_output(command, text=True).split() == ["fill-mask", "False"]


def test_without_torch_the_error_says_how_to_install_it(tmp_path, monkeypatch):
    monkeypatch.setattr(survey, "find_spec", lambda _: None)
    with pytest.raises(Unavailable, match="needs torch") as raised:
        inspect(repository(tmp_path, "mpnet", "MPNetModel"))
    assert raised.value.hint.startswith("pip install torch transformers")
    (tmp_path / "model.onnx").touch()
    assert not inspect(tmp_path).recognised


def test_other_files_are_declined(tmp_path):
    (tmp_path / "model.pt").touch()
    assert inspect(tmp_path) == Decline(reason="there is no config.json")


@needs_transformers
@pytest.mark.parametrize(
    ("model_type", "config", "fields", "words"),
    [
        ("bag", OWN_CODE, {"trusted": True}, "--trust"),
        (
            "bag",
            {"auto_map": {"AutoModel": "a/b--m.Bag"}},
            {"trusted_explicitly": True},
            "repository, a/b",
        ),
        ("bag", {}, {}, "no model_type bag"),
        ("opt", {"quantization_config": {"quant_method": "gptq"}}, {}, "quantised (gptq)"),
        ("resnet", {}, {"task": "fill-mask"}, "one of image-classification"),
    ],
)
def test_a_refusal_says_why(model_type, config, fields, words, tmp_path):
    with pytest.raises(ZooError) as raised:
        inspect(repository(tmp_path, model_type, "Bag", "bag.py", **config), **fields)
    assert words in f"{raised.value.message} {raised.value.hint}"


@needs_transformers
def test_a_classifier_is_not_taken_for_another_kind(tmp_path):
    folder = repository(tmp_path, "deberta-v2", "DebertaV2ForTokenClassification")
    with pytest.raises(ZooError, match="not trained for text-classification"):
        inspect(folder, task="text-classification")
