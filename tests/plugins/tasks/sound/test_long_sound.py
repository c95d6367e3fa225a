"""Sound that a model cannot hear at once."""

from types import SimpleNamespace

import numpy as np
import pytest

from support.media_models import WAVEFORM, media_model
from zoo import UsageError
from zoo._runtime.cuts import collected_cuts
from zoo._runtime.predictor import Predictor
from zoo._types.model import TensorInfo
from zoo_plugins.tasks.sound.tasks import transcribe

RATE = 16_000
TASK = "audio-classification"


@pytest.mark.parametrize(("seconds", "longest"), [(31, 31), (115, 28.75), (600, 30)])
def test_a_classifier_that_averages_over_time_hears_all_of_it(tmp_path, seconds, longest):
    model, lengths = media_model(tmp_path, WAVEFORM, task=TASK, preprocessor_config={}), []
    sound = np.linspace(0, 1, seconds * RATE, dtype=np.float32) ** 2

    def run(graph, inputs):
        lengths.append(inputs["input_values"].size)
        return {"logits": np.array([[inputs["input_values"].mean(), 0]], np.float32)}

    best, _ = Predictor(model, run).predict(audio=(sound, RATE))
    assert best["score"] == pytest.approx(1 / (1 + np.exp(-1 / 3)), abs=1e-5)
    assert max(lengths) == longest * RATE


def test_a_cut_that_transformers_makes_too_is_reported(tmp_path):
    settings = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1}
    features = TensorInfo("input_features", "float32", (1, 80, 100))
    model = media_model(tmp_path, features, task=TASK, preprocessor_config=settings)
    with collected_cuts() as cuts, pytest.warns(match="too long"):
        sound = (np.zeros(3 * RATE), RATE)
        Predictor(model, lambda *_: {"logits": np.zeros((1, 2))}).predict(audio=sound)
    assert cuts == [{"length": 3, "kept": 1, "unit": "seconds"}]


def test_a_decoder_that_would_miss_the_end_refuses(tmp_path):
    model = media_model(tmp_path, WAVEFORM, preprocessor_config={})
    writer = SimpleNamespace(
        model=SimpleNamespace(model=model, config={}), graph=lambda _: model.graphs[0]
    )
    with pytest.raises(UsageError, match=r"lasts 121.0 s, .* hears 120.0 s"):
        transcribe(writer, (np.zeros(121 * RATE), RATE))
