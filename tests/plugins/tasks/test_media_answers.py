"""Answers for pictures and sound, against transformers' pipelines on seeded models."""

from types import SimpleNamespace

import numpy as np
import pytest
from msgspec.structs import replace

from support.media_models import WAVEFORM, chord, media_model, noise_picture, torch_runner
from zoo import ZooError
from zoo._runtime.predictor import Predictor

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

PICTURE = noise_picture(90, 50)
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_attention_heads": 2,
    "num_hidden_layers": 1,
    "initializer_range": 0.5,
}


def seeded(folder, head, config, processor):
    torch.manual_seed(0)
    config.save_pretrained(folder / "assets")
    processor.save_pretrained(folder / "assets")
    return getattr(transformers, f"AutoModel{head}").from_config(config).eval()


def predict(task, model, run, medium, top_k):
    kind = "audio" if task.startswith("audio") else "image"
    return Predictor(replace(model, task=task), run).predict(**{kind: medium}, top_k=top_k)


def assert_same(answer, expected):
    assert expected
    assert answer == [each | {"score": pytest.approx(each["score"], abs=1e-5)} for each in expected]


@pytest.mark.parametrize(
    "options",
    [
        {"id2label": dict(enumerate(["cat", "dog", "fox", "owl"]))},
        {"num_labels": 4, "problem_type": "multi_label_classification"},
        {"num_labels": 2, "problem_type": "regression"},
        {"num_labels": 1},
    ],
)
def test_image_classification(tmp_path, options):
    processor = transformers.ViTImageProcessorPil(size=32)
    config = transformers.ViTConfig(image_size=32, **SIZES, **options)
    network = seeded(tmp_path, "ForImageClassification", config, processor)
    pipeline = transformers.pipeline("image-classification", network, image_processor=processor)
    answer = predict(
        "image-classification", media_model(tmp_path), torch_runner(network), PICTURE, 3
    )
    assert_same(answer, pipeline(PICTURE, top_k=3))


def test_image_features(tmp_path):
    processor = transformers.BitImageProcessorPil(size=32, crop_size=28)
    network = seeded(tmp_path, "", transformers.Dinov2Config(image_size=28, **SIZES), processor)
    pipeline = transformers.pipeline("image-feature-extraction", network, image_processor=processor)
    run = torch_runner(network)
    answer = predict("image-feature-extraction", media_model(tmp_path), run, PICTURE, 5)
    np.testing.assert_allclose(answer, pipeline(PICTURE)[0], atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"threshold": 0.05}, {"threshold": 0.9}])
@pytest.mark.parametrize("name", ["Detr", "Yolos", "ConditionalDetr", "DeformableDetr", "RTDetr"])
def test_detections_are_the_processors(tmp_path, name, settings):
    processor = getattr(transformers, f"{name}ImageProcessorPil")(size={"height": 32, "width": 32})
    processor.save_pretrained(tmp_path / "assets")
    torch.manual_seed(0)
    outputs = {"logits": torch.randn(1, 60, 5) * 2, "pred_boxes": torch.rand(1, 60, 4)}
    arrays = {key: value.numpy() for key, value in outputs.items()}
    given = SimpleNamespace(**outputs)
    (found,) = processor.post_process_object_detection(given, target_sizes=[(50, 90)], **settings)
    expected = [
        {
            "label": f"LABEL_{label}",
            "score": float(score),
            "box": dict(zip(("xmin", "ymin", "xmax", "ymax"), box.int().tolist(), strict=True)),
        }
        for score, label, box in zip(found["scores"], found["labels"], found["boxes"], strict=True)
    ]
    predictor = Predictor(media_model(tmp_path, task="object-detection"), lambda *_: arrays)
    answer = predictor.predict(image=PICTURE, **settings)
    assert_same(answer, sorted(expected, key=lambda each: -each["score"]))


def test_a_threshold_in_percent_is_refused(tmp_path):
    predictor = Predictor(media_model(tmp_path, task="object-detection"), None)
    with pytest.raises(ZooError, match="threshold is 50"):
        predictor.predict(image=PICTURE, threshold=50)


def test_audio_classification(tmp_path):
    extractor = transformers.Wav2Vec2FeatureExtractor()
    config = transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_labels=4, **SIZES)
    network = seeded(tmp_path, "ForAudioClassification", config, extractor)
    pipeline = transformers.pipeline("audio-classification", network, feature_extractor=extractor)
    model, run = media_model(tmp_path, WAVEFORM), torch_runner(network)
    answer = predict("audio-classification", model, run, (chord(0.5), 16_000), 3)
    assert_same(answer, pipeline(chord(0.5), top_k=3))


@pytest.mark.parametrize(
    ("outputs", "settings", "score"),
    [
        ({"prob": np.array([[0.25, 0.75]])}, {}, 0.75),
        ({"prob": np.array([0.25, 0.75]).reshape(1, 2, 1, 1)}, {}, 0.75),
        ({"prob": np.array([0.5, 0.75])}, {"function_to_apply": "none"}, 0.75),
        ({"label": np.array(["dog"]), "probs": [{"cat": 0.25, "dog": 0.75}]}, {}, 0.75),
        ({"fc": np.log([[1.0, 3.0]])}, {}, 0.75),
        ({"logits": np.array([[0.0, 1.0]])}, {}, 1 / (1 + np.exp(-1))),
    ],
)
def test_probabilities_are_left_as_they_are(tmp_path, outputs, settings, score):
    model = media_model(tmp_path, labels=("cat", "dog"), preprocessor_config=settings)
    answer = predict("image-classification", model, lambda *_: outputs, PICTURE, 1)
    assert answer == [{"label": "dog", "score": pytest.approx(score)}]


@pytest.mark.parametrize(
    ("task", "outputs", "message"),
    [
        ("image-classification", {"last_hidden_state": np.ones((1, 5, 4))}, "a score for each"),
        ("image-classification", {"logits": np.array([[0, np.nan]])}, "NaN"),
        ("object-detection", {"logits": np.ones((1, 5, 4))}, "needs pred_boxes"),
    ],
)
def test_outputs_that_answer_nothing_are_refused(tmp_path, task, outputs, message):
    settings = {"image_processor_type": "RTDetrImageProcessor", "size": [8, 8]}
    model = media_model(tmp_path, preprocessor_config=settings)
    with pytest.raises(ZooError, match=message):
        predict(task, model, lambda *_: outputs, PICTURE, 5)
