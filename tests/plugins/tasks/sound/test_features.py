"""Features against transformers' own extractors."""

import numpy as np
import pytest

from support.media_models import WAVEFORM, chord, collected_warnings, media_model
from zoo import ZooError
from zoo._types.model import TensorInfo
from zoo_plugins.tasks.sound.features import longest_sound, sound_inputs

transformers = pytest.importorskip("transformers")

SOUND = chord(1.5) + np.random.default_rng(0).normal(0.01, 0.01, 24_000).astype(np.float32)
MASK = TensorInfo("attention_mask", "int32", ("batch", None))


def inputs_for(model, samples):
    return sound_inputs(model, model.graphs[0], samples)


@pytest.mark.filterwarnings("ignore:At least one mel filter", "ignore:the sound is too long")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("Wav2Vec2", {}),
        ("Wav2Vec2", {"do_normalize": False}),
        ("Whisper", {}),
        ("Whisper", {"feature_size": 128, "chunk_length": 1}),
        ("AST", {}),
        ("AST", {"max_length": 100, "num_mel_bins": 64, "mean": -6, "std": 5}),
        ("Speech2Text", {}),
        ("SeamlessM4T", {}),
    ],
)
@pytest.mark.parametrize("is_fixed", [False, True])
def test_features_are_the_extractors(tmp_path, name, options, is_fixed):
    extractor = getattr(transformers, f"{name}FeatureExtractor")(**options)
    extractor.save_pretrained(tmp_path / "assets")
    expected = extractor(SOUND, sampling_rate=16_000, return_attention_mask=True)
    expected = {key: np.array(value) for key, value in expected.items()}
    tensors = [
        TensorInfo(key, value.dtype.name, value.shape if is_fixed else (None,) * value.ndim)
        for key, value in expected.items()
    ]
    for key, value in inputs_for(media_model(tmp_path, *tensors), SOUND).items():
        np.testing.assert_allclose(value, expected[key], atol=2e-4, strict=True)


def test_a_fixed_length_is_padded_and_masked_or_cut(tmp_path):
    fixed = TensorInfo("input_values", "float32", (2, 30_000))
    files = {"config": {"model_type": "hubert"}, "preprocessor_config": {}}
    model = media_model(tmp_path, fixed, MASK, **files)
    extractor = transformers.Wav2Vec2FeatureExtractor(return_attention_mask=True)
    options = {"padding": "max_length", "max_length": 30_000, "truncation": True}
    assert longest_sound(model, model.graphs[0]) == 30_000
    for samples in (SOUND, np.tile(SOUND, 2)):
        expected = extractor([samples], sampling_rate=16_000, return_tensors="np", **options)
        with collected_warnings() as events:
            inputs = inputs_for(model, samples)
        assert len(events) == (len(samples) > 30_000)
        assert len(inputs["input_values"]) == 2
        for name, value in inputs.items():
            np.testing.assert_allclose(value[-1], expected[name][0], atol=1e-5)


@pytest.mark.parametrize("name", ["Wav2Vec2", "Whisper", "AST", "Speech2Text", "SeamlessM4T"])
def test_a_moment_of_silence_gives_finite_features(tmp_path, name):
    settings = {"feature_extractor_type": f"{name}FeatureExtractor"}
    model = media_model(tmp_path, TensorInfo("x", "float32"), preprocessor_config=settings)
    features = inputs_for(model, np.zeros(3, np.float32))["x"]
    assert features.size and np.isfinite(features).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"preemphasis": 0.9}, "does not understand preemphasis"),
        ({"sampling_rate": 0}, "sampling_rate"),
        ({"feature_extractor_type": "ClapFeatureExtractor"}, "ClapFeatureExtractor"),
        ({"feature_extractor_type": "WhisperFeatureExtractor"}, "cannot fill the input"),
    ],
)
def test_settings_that_cannot_be_followed_are_named(tmp_path, settings, message):
    fixed = TensorInfo(WAVEFORM.name, "float32", (1, 16_000))
    with pytest.raises(ZooError, match=message):
        inputs_for(media_model(tmp_path, fixed, preprocessor_config=settings), SOUND)
