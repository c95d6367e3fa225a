"""Masks and depth against transformers' pipelines, their measures, and their drawings."""

import base64
import io
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFont

from support.media_models import media_model, noise_picture
from zoo import UsageError, Zoo, ZooError
from zoo._runtime.predictor import Predictor
from zoo.plugin import Item, TensorInfo
from zoo_plugins.tasks.measures.pixels import Depths, Masks
from zoo_plugins.tasks.pictures.maps import encoded
from zoo_plugins.tasks.pictures.segmentation import ImageSegmentation
from zoo_plugins.tasks.pictures.tasks import ObjectDetection

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

SHAPES = [(90, 50), (37, 131), (7, 5)]
LABELS = ("sky", "road", "car", "tree", "sign")


class Outputs(dict):
    __getattr__ = dict.get


def both_answers(folder, task, processor, outputs, size, **settings):
    """zoo's answer, and what the pipeline makes of the same outputs of a model."""
    processor = getattr(transformers, f"{processor}ImageProcessorPil")()
    processor.save_pretrained(folder / "assets")
    arrays = {name: value.numpy() for name, value in outputs.items()}
    predictor = Predictor(media_model(folder, task=task, labels=LABELS), lambda *_: arrays)
    found = predictor.predict(image=noise_picture(*size), **settings)
    config = SimpleNamespace(id2label=dict(enumerate(LABELS)))
    own = SimpleNamespace(image_processor=processor, model=SimpleNamespace(config=config))
    if task == "depth-estimation":
        given = Outputs(outputs, target_size=size[::-1])
        return found, transformers.DepthEstimationPipeline.postprocess(own, given)
    given = Outputs(outputs, target_size=[size[::-1]])
    return found, transformers.ImageSegmentationPipeline.postprocess(own, given, **settings)


def assert_same_segments(found, expected):
    assert len(expected) > 1
    assert [each["label"] for each in found] == [each["label"] for each in expected]
    for ours, theirs in zip(found, expected, strict=True):
        mask = np.asarray(Image.open(io.BytesIO(base64.b64decode(ours["mask"]))))
        np.testing.assert_array_equal(mask, theirs["mask"], strict=True)
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-5)
        assert ours["area"] == pytest.approx(mask.mean() / 255)


@pytest.mark.parametrize("size", SHAPES)
@pytest.mark.parametrize("name", ["Segformer", "Beit", "DPT", "MobileViT", "MobileNetV2"])
def test_the_class_of_each_pixel(tmp_path, name, size):
    torch.manual_seed(0)
    logits = torch.randn(1, 5, 12, 9) - torch.tensor([0, 0, 9, 0, 2]).view(5, 1, 1)
    answers = both_answers(tmp_path, "image-segmentation", name, {"logits": logits}, size)
    assert_same_segments(*answers)


@pytest.mark.parametrize("size", SHAPES[:2])
@pytest.mark.parametrize(
    "settings",
    [{}, {"subtask": "semantic"}, {"threshold": 0.5, "overlap_mask_area_threshold": 0.7}],
)
@pytest.mark.parametrize("name", ["Detr", "MaskFormer", "Mask2Former"])
def test_the_objects_that_queries_claim(tmp_path, name, settings, size):
    torch.manual_seed(0)
    names = ("class_queries_logits", "masks_queries_logits")
    values = (torch.randn(1, 20, 6) * 4, torch.randn(1, 20, 6, 8) * 4 - 3)
    outputs = dict(zip(("logits", "pred_masks") if name == "Detr" else names, values, strict=True))
    answers = both_answers(tmp_path, "image-segmentation", name, outputs, size, **settings)
    assert_same_segments(*answers)


@pytest.mark.parametrize("size", SHAPES)
@pytest.mark.parametrize("name", ["DPT", "GLPN"])
def test_depth_has_the_pictures_size(tmp_path, name, size):
    torch.manual_seed(0)
    outputs = {"predicted_depth": torch.rand(1, 14, 28)}
    found, expected = both_answers(tmp_path, "depth-estimation", name, outputs, size)
    np.testing.assert_allclose(found["predicted_depth"], expected["predicted_depth"], atol=1e-5)


@pytest.mark.parametrize(
    ("name", "classes", "subtask", "message"),
    [
        ("Segformer", 5, "panoptic", "has no panoptic segmentation"),
        ("Mask2Former", 5, "instance", "no subtask instance"),
        ("Segformer", 1, None, "two or more classes"),
    ],
)
def test_what_cannot_be_answered_is_refused(tmp_path, name, classes, subtask, message):
    outputs = {"logits": torch.zeros(1, classes, 4, 4)}
    with pytest.raises(ZooError, match=message):
        both_answers(tmp_path, "image-segmentation", name, outputs, (9, 9), subtask=subtask)


def test_a_graph_of_one_size_answers_other_proportions_only_on_request(tmp_path):
    pixels = TensorInfo("pixel_values", "float32", (1, 3, 28, 28))
    settings = {"image_processor_type": "DPTImageProcessor", "size": 28, "keep_aspect_ratio": True}
    model = media_model(tmp_path, pixels, task="depth-estimation", preprocessor_config=settings)
    predictor = Predictor(model, lambda _, inputs: {"depth": inputs["pixel_values"][:, 0]})
    with pytest.raises(ZooError, match="does not take its processor's 56x28"):
        predictor.predict(image=noise_picture(80, 40))
    with pytest.warns(UserWarning, match="so it gets 28x28"):
        answer = predictor.predict(image=noise_picture(80, 40), nearest_size=True)
    assert np.shape(answer["predicted_depth"]) == (40, 80)


def columns(label, start, end):
    mask = np.zeros((100, 100), bool)
    mask[:, start:end] = True
    return {"label": label, "score": None, "area": 0.001, "mask": encoded(mask)}


def test_masks_are_measured_by_the_pixels_that_keep_their_segment():
    halves = [columns("sky", 0, 50), columns("road", 50, 100)]
    moved = [columns("road", 60, 100), columns("sky", 0, 60)]
    merged = [columns("car", 0, 20)], [columns("car", 0, 10), columns("car", 10, 20)]
    findings = Masks().compare([halves, halves, merged[0], []], [halves, moved, merged[1], []])
    assert findings.figures[0].values == pytest.approx([1, 0.9, 0.5, 1])
    assert findings.figures[1].values[1] == pytest.approx((5 / 6 + 4 / 5) / 2)
    assert findings.same == [True, False, False, True]


def test_depth_is_measured_against_its_range():
    ramp = np.tile(np.linspace(100, 110, 10), (10, 1))
    findings = Depths().compare([ramp, ramp], [ramp + 0.1, ramp + (ramp > 107)])
    assert findings.figures[0].values == pytest.approx([1, 0.7])
    assert findings.figures[1].values == pytest.approx([0.01, 0.03])


def test_boxes_and_masks_are_drawn_where_they_are():
    item = Item(images=(Image.new("RGB", (100, 100)),))
    box = {"xmin": 20, "ymin": 40, "xmax": 80, "ymax": 120}
    drawn = ObjectDetection().draw(item, [{"label": "cat", "score": 0.9, "box": box}])
    assert np.flatnonzero(np.asarray(drawn)[70].any(axis=1)).tolist() == [20, 21, 79, 80]
    drawn = ImageSegmentation().draw(item, [columns("sky", 10, 13)])
    assert np.flatnonzero(np.asarray(drawn).any(axis=(0, 2))).tolist() == [10, 11, 12]
    assert not np.asarray(item.images[0]).any()


def test_letters_with_accents_are_drawn_as_themselves():
    try:
        ImageFont.truetype("DejaVuSans.ttf")
    except OSError:
        pytest.skip("DejaVu Sans is not installed")
    item, segment = Item(images=(Image.new("RGB", (100, 100)),)), columns("", 0, 90)
    segment |= {"area": 0.9, "centre": [45, 50], "score": None}
    # A font draws the same box for every letter that it lacks.
    first, second = (ImageSegmentation().draw(item, [segment | {"label": x}]) for x in "éñ")
    assert first.tobytes() != second.tobytes()


def test_an_imported_depth_model_answers_and_draws_a_turned_photo(tmp_path):
    backbone = transformers.Dinov2Config(
        hidden_size=16,
        num_hidden_layers=4,
        num_attention_heads=2,
        image_size=56,
        out_indices=[1, 2, 3, 4],
        reshape_hidden_states=False,
    )
    config = transformers.DepthAnythingConfig(
        backbone_config=backbone,
        reassemble_hidden_size=16,
        neck_hidden_sizes=[8] * 4,
        fusion_hidden_size=8,
        initializer_range=0.2,
        depth_estimation_type="relative",
    )
    torch.manual_seed(0)
    transformers.DepthAnythingForDepthEstimation(config).save_pretrained("saved")
    processor = transformers.DPTImageProcessorPil(
        size=56, keep_aspect_ratio=True, ensure_multiple_of=14
    )
    processor.save_pretrained("saved")
    exif = Image.Exif()
    exif[0x0112] = 6
    noise_picture(150, 40).save("turned.jpg", exif=exif)

    model = Zoo().import_model("./saved")
    assert (model.task, model.verification.covers) == ("depth-estimation", "answers")
    found = Zoo().run(model, image="turned.jpg", output="out.png").result["predicted_depth"]
    pipeline = transformers.pipeline("depth-estimation", "saved", image_processor=processor)
    expected = pipeline("turned.jpg")["predicted_depth"].numpy()
    assert expected.std() > 0
    np.testing.assert_allclose(found, expected, atol=1e-4 * expected.max())
    showing_through = 0.15 * np.rot90(Image.open("turned.jpg").convert("L"), -1)
    drawn = np.asarray(Image.open("out.png").convert("L")) - showing_through
    assert np.corrcoef(drawn.ravel(), expected.ravel())[0, 1] > 0.98
    with pytest.raises(UsageError, match="cannot show 2 answers"):
        Zoo().run(model, image=["turned.jpg"] * 2, output="two.png")
