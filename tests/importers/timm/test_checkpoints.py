"""Seeded and real checkpoints against timm. `make timm` gives these tests timm and torchvision."""

import json
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from support.media_models import media_model, noise_picture
from zoo import Zoo, ZooError
from zoo.testing import ImporterSuite
from zoo_importers._torchvision import import_torchvision
from zoo_plugins.tasks.pictures.inputs import picture_inputs
from zoo_plugins.tasks.samples.media import photographs

if not find_spec("timm"):
    pytest.skip("timm is not installed", allow_module_level=True)
import_torchvision()
timm, torch = pytest.importorskip("timm"), pytest.importorskip("torch")

PICTURE = noise_picture(211, 90)
PETS = ["cat", "dog", "fox"]


def saved(architecture, config=None, **arguments):
    torch.manual_seed(0)
    model = timm.create_model(architecture, **arguments).eval()
    for weight in model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    timm.models._hub.save_for_hf(model, "saved", config, arguments, safe_serialization=True)
    return Path("saved").resolve()


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def by_timm(folder, mode="RGB", **arguments):
    model = timm.create_model(f"local-dir:{folder}", pretrained=True, **arguments).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(transform(PICTURE.convert(mode))[None])[0]


def answer(folder, **options):
    model = Zoo().import_model(folder, **options)
    assert (model.importer, model.verification.covers) == ("timm", "answers")
    with Zoo().session(model) as session:
        return session.predict(image=PICTURE)


@pytest.mark.parametrize(
    ("architecture", "arguments"),
    [
        ("test_vit", {"img_size": 64}),
        ("test_convnext", {}),
        ("tf_mobilenetv3_small_minimal_100", {}),
        ("test_resnet", {"in_chans": 1}),
    ],
)
def test_a_fine_tune_answers_with_its_own_names(architecture, arguments):
    folder = saved(architecture, {"label_names": PETS}, num_classes=3, **arguments)
    scores = by_timm(folder, "L" if "in_chans" in arguments else "RGB").softmax(0)
    found = {each["label"]: each["score"] for each in answer(folder)}
    assert found == pytest.approx(dict(zip(PETS, scores.tolist(), strict=True)), abs=1e-4)


@pytest.mark.parametrize(("classes", "task"), [(0, None), (3, "image-feature-extraction")])
def test_without_its_classifier_a_model_gives_its_pooled_features(classes, task):
    folder = saved("test_efficientnet", num_classes=classes)
    np.testing.assert_allclose(answer(folder, task=task), by_timm(folder, num_classes=0), atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_args": {"num_classes": 4}}, "the files lack: fc.weight"),
        ({"architecture": "resnet9000"}, "Unknown model"),
        ({"label_names": ["cat"]}, "1 label_names for 3 classes"),
    ],
)
def test_a_config_that_does_not_fit_its_weights_is_refused(changes, message):
    edit_config(folder := saved("test_resnet", num_classes=3), **changes)
    with pytest.raises(ZooError, match=message):
        Zoo().import_model(folder)


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
@pytest.mark.parametrize("size", [(32, 32), (33, 48)])
@pytest.mark.parametrize("share", [0.875, 1.0, 1.15])
def test_pixels_are_those_of_timms_transform(tmp_path, mode, size, share):
    recipe = {"input_size": (3, *size), "crop_mode": mode, "crop_pct": share}
    recipe |= {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.4), "interpolation": "bicubic"}
    model = media_model(tmp_path, config={"pretrained_cfg": recipe})
    for picture in (PICTURE, noise_picture(37, 101), noise_picture(20, 20)):
        found = picture_inputs(model, model.graphs[0], picture)["pixel_values"][0]
        np.testing.assert_allclose(found, timm.data.create_transform(**recipe)(picture), atol=1e-5)


def test_transformers_imports_beside_this_torchvision():
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(depths=[1], hidden_sizes=[8], embedding_size=8)
    transformers.ResNetForImageClassification(config).save_pretrained("saved")
    transformers.ViTImageProcessorPil(size=32).save_pretrained("saved")
    assert Zoo().import_model("./saved").verification.covers == "answers"


class TestConformance(ImporterSuite):
    name = "timm"

    @pytest.fixture
    def sample(self):
        return saved("test_resnet", num_classes=3)


@pytest.mark.hub
def test_a_real_resnet_knows_a_panda():
    model = Zoo().import_model("timm/resnet18.a1_in1k")
    assert model.verification.covers == "answers"
    (panda,) = (item.images[0] for item in photographs().items if "panda" in item.images[0].name)
    assert "panda" in Zoo().run(model, image=panda).result[0]["label"]
