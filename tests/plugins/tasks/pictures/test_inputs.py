"""Pixels against transformers' own processors, and for graphs from other exporters."""

import numpy as np
import pytest
from PIL import Image

from support.media_models import PIXELS, collected_warnings, media_model, noise_picture
from zoo import ZooError
from zoo._types.model import DimRange, TensorInfo
from zoo_plugins.tasks.pictures.inputs import picture_inputs
from zoo_plugins.tasks.pictures.processors import BY_MODEL_TYPE, DEFAULTS

MASK = TensorInfo("pixel_mask", "int64", ("batch", "height", "width"))
WITHOUT_PILLOW = {"Base", "DINOv3ViT", "RfDetr", "TimmWrapper"}
PICTURES = [noise_picture(*size) for size in [(101, 67), (40, 131), (48, 48)]]
ORANGE = Image.new("RGB", (50, 30), (255, 102, 0))


def inputs_for(model, picture):
    return picture_inputs(model, model.graphs[0], picture)


def processor_class(name):
    return getattr(pytest.importorskip("transformers"), f"{name}ImageProcessorPil")


def assert_as_processor(model, processor):
    for picture in PICTURES:
        expected = processor(picture, return_tensors="np")
        for name, value in inputs_for(model, picture).items():
            np.testing.assert_allclose(value, expected[name], atol=1e-6, strict=True)


@pytest.mark.parametrize("name", sorted(DEFAULTS.keys() - WITHOUT_PILLOW))
def test_defaults_and_saved_settings_are_the_processors(tmp_path, name):
    processor = processor_class(name)()
    bare = {"image_processor_type": f"{name}ImageProcessorFast"}
    assert_as_processor(media_model(tmp_path, preprocessor_config=bare), processor)
    processor.save_pretrained(tmp_path / "assets")
    assert_as_processor(media_model(tmp_path), processor)


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("ViT", {"size": 32, "resample": 3, "crop_pct": 0.5}),
        ("ViT", {"size": [32, 20], "do_normalize": None}),
        ("ViT", {"size": 32, "do_rescale": False}),
        ("ViT", {"do_resize": False, "do_center_crop": True, "crop_size": 51}),
        ("ConvNext", {"size": 32, "crop_pct": 0.875, "image_mean": [0.1, 0.2, 0.3]}),
        ("ConvNext", {"size": {"shortest_edge": 33}, "crop_pct": 1.1}),
        ("Beit", {"size": 40, "crop_size": 33, "do_center_crop": True, "reduce_labels": False}),
        ("CLIP", {"size": 32, "crop_size": 32}),
        ("Siglip", {"size": 32}),
        ("MobileViT", {"size": 36, "crop_size": 32, "do_normalize": True, "image_mean": 0.5}),
        ("EfficientNet", {"size": 32, "rescale_offset": True, "rescale_factor": 1 / 127.5}),
        ("EfficientNet", {"size": 32, "resample": 0, "include_top": False}),
        ("PoolFormer", {"size": {"height": 32, "width": 32}, "crop_size": 32}),
        ("PoolFormer", {"size": {"height": 32, "width": 40}, "crop_size": 32}),
        ("Levit", {"size": 32, "crop_size": 32}),
        ("Segformer", {"size": 32, "do_center_crop": True, "crop_size": 8}),
        ("DPT", {"size": 70, "keep_aspect_ratio": True, "ensure_multiple_of": 14}),
        ("DPT", {"size": [50, 90], "ensure_multiple_of": 32, "size_divisor": 7}),
        ("DPT", {"do_resize": False, "do_rescale": False, "do_pad": True, "size_divisor": 14}),
        ("GLPN", {"size_divisor": 12}),
        ("MaskFormer", {"size": 50, "max_size": 100, "size_divisibility": 8, "num_labels": 3}),
        ("Mask2Former", {"size": {"height": 40, "width": 50}, "size_divisor": 0}),
        ("Mask2Former", {"size": {"height": 40, "width": 50}, "pad_size": [70, 80]}),
        ("Yolos", {"size": 64, "max_size": 100}),
        ("RTDetr", {"size": {"height": 32, "width": 48}}),
        ("Detr", {"size": 48, "max_size": 100, "format": "coco_detection"}),
        ("Detr", {"size": {"shortest_edge": 80, "longest_edge": 131}}),
        ("Detr", {"size": {"max_height": 64, "max_width": 80}, "pad_size": [64, 80]}),
    ],
)
def test_old_and_unusual_settings(tmp_path, name, settings):
    stored = settings | {"feature_extractor_type": f"{name}FeatureExtractor"}
    tensors = (PIXELS, MASK) if name == "Detr" else (PIXELS,)
    model = media_model(tmp_path, *tensors, preprocessor_config=stored)
    assert_as_processor(model, processor_class(name)(**settings))


def test_a_model_type_implies_the_processor_that_transformers_picks():
    auto = pytest.importorskip("transformers.models.auto.image_processing_auto")
    theirs = {kind: names.get("pil") for kind, names in auto.IMAGE_PROCESSOR_MAPPING_NAMES.items()}
    shared = [kind for kind in BY_MODEL_TYPE if theirs.get(kind)]
    assert len(shared) > 40
    assert [f"{BY_MODEL_TYPE[k]}ImageProcessorPil" for k in shared] == [theirs[k] for k in shared]


def test_settings_inside_processor_config_come_first(tmp_path):
    model = media_model(
        tmp_path,
        config={"model_type": "vision-encoder-decoder", "encoder": {"model_type": "swin"}},
        processor_config={"image_processor": {"size": 32}},
        preprocessor_config={"size": 8},
    )
    assert_as_processor(model, processor_class("ViT")(size=32))


def test_a_minimal_file_gives_mean_and_std_in_the_graphs_order(tmp_path):
    settings = {
        "size": [4, 6],
        "do_flip_channel_order": True,
        "rescale_factor": 0.5,
        "image_mean": [10, 1, 0.5],
        "image_std": [2, 5, 1],
    }
    pixels = inputs_for(media_model(tmp_path, preprocessor_config=settings), ORANGE)["pixel_values"]
    assert pixels.shape == (1, 3, 4, 6)
    assert pixels[0, :, 0, 0].tolist() == [-5, 10, 127]


def test_timms_recipe_scales_by_crop_pct_and_keeps_the_centre(tmp_path):
    recipe = {"input_size": [3, 32, 32], "crop_pct": 0.8, "mean": [0] * 3, "std": [1] * 3}
    picture = noise_picture(43, 40)
    pixels = inputs_for(media_model(tmp_path, config={"pretrained_cfg": recipe}), picture)
    expected = np.asarray(picture)[4:36, 6:38].transpose(2, 0, 1) / 255
    np.testing.assert_allclose(pixels["pixel_values"][0], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "declared", "shape", "pixel"),
    [
        ("float32", ("N", 8, 6, 3), (1, 8, 6, 3), [1, -0.2, -1]),
        ("uint8", (2, 8, 6, 3), (2, 8, 6, 3), [255, 102, 0]),
        ("float16", (3, 8, 6), (3, 8, 6), [1, -0.2, -1]),
        ("uint8", (1, 1, 8, 6), (1, 1, 8, 6), [136]),
        ("float32", (1, 1, 3, 8, 6), (1, 1, 3, 8, 6), [1, -0.2, -1]),
        ("float32", ("batch", "num_channels", "h", "w"), (1, 3, 30, 50), [1, -0.2, -1]),
    ],
)
def test_the_graphs_layout_and_type_are_respected(tmp_path, dtype, declared, shape, pixel):
    settings = {"image_mean": [0.5] * 3, "image_std": 0.5}
    model = media_model(tmp_path, TensorInfo("x", dtype, declared), preprocessor_config=settings)
    pixels = inputs_for(model, ORANGE)["x"]
    assert (pixels.shape, pixels.dtype) == (shape, dtype)
    channels = pixels if shape[-1] == 3 else np.moveaxis(pixels, -3, -1)
    np.testing.assert_allclose(channels, np.broadcast_to(pixel, channels.shape), atol=1e-3)


def test_a_graph_of_another_size_gets_the_same_view(tmp_path):
    stored = {"image_processor_type": "BitImageProcessor", "size": 20, "crop_size": 16}
    fixed = TensorInfo("pixel_values", "float32", (1, 3, 32, 32))
    model = media_model(tmp_path, fixed, preprocessor_config=stored)
    with collected_warnings() as events:
        pixels = inputs_for(model, noise_picture(100, 50))["pixel_values"]
    expected = processor_class("Bit")(size=40, crop_size=32)(noise_picture(100, 50))
    np.testing.assert_allclose(pixels, expected["pixel_values"], atol=1e-6)
    assert "gets 32x32" in events[0].text


def test_a_graph_of_limited_sizes_keeps_the_aspect(tmp_path):
    dims = {"height": DimRange(32, 200), "width": DimRange(32, 200)}
    stored = {"image_processor_type": "DetrImageProcessor"}
    model = media_model(tmp_path, PIXELS, MASK, dims=dims, preprocessor_config=stored)
    with pytest.warns(UserWarning, match="1333x800"):
        inputs = inputs_for(model, ORANGE)
    assert inputs["pixel_values"].shape[2:] == inputs["pixel_mask"].shape[1:] == (120, 200)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"size": 8, "do_sharpen": True}, "does not understand do_sharpen"),
        ({"size": 8, "crop_pct": 0.9}, "crop_pct needs an image_processor_type"),
        ({"image_processor_type": "DonutImageProcessor"}, "DonutImageProcessor"),
        ({"size": {"longest_edge": 8}}, "longest_edge"),
        ({"size": 0}, "size"),
        ({"resample": 9}, "resample"),
        ({"image_std": [1, 0, 1]}, "image_std"),
        ({"image_mean": [1, 2]}, "image_mean has 2 values"),
        ({"do_center_crop": True}, "crop_size"),
        ({"size": {"shortest_edge": 30_000}}, "the limit is"),
        (None, "has no preprocessor_config.json"),
    ],
)
def test_settings_that_cannot_be_followed_are_named(tmp_path, settings, message):
    model = media_model(tmp_path, **({"preprocessor_config": settings} if settings else {}))
    with pytest.raises(ZooError, match=message):
        inputs_for(model, ORANGE)


@pytest.mark.parametrize(
    "tensors",
    [
        [TensorInfo("x", "float32", (1, 784))],
        [TensorInfo("x", "float32", (1, 4, 8, 8))],
        [TensorInfo("x", "int8", (1, 3, 8, 8))],
        [PIXELS, TensorInfo("input_ids", "int64")],
    ],
)
def test_a_graph_that_takes_something_else_is_refused(tmp_path, tensors):
    with pytest.raises(ZooError, match="cannot fill"):
        inputs_for(media_model(tmp_path, *tensors, preprocessor_config={}), ORANGE)
