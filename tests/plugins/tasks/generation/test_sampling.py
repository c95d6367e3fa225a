"""transformers' own processors give the distributions."""

import numpy as np
import pytest

from support.generation import torch, transformers
from support.writers import PROMPT, ours, save, their_text
from zoo_plugins.tasks.generation.sampling import candidates, draw
from zoo_plugins.tasks.generation.settings import Settings
from zoo_plugins.tasks.generation.tasks import TextGeneration

SCORES = np.random.default_rng(0).normal(0, 3, 5000).astype(np.float32)
SCORES[::7] = -np.inf


def their_chances(original, options, **more):
    config = transformers.GenerationConfig(do_sample=True, **options, **more)
    config, _ = original._prepare_generation_config(config)
    config._eos_token_tensor = torch.tensor([2])
    processors = original._get_logits_processor(config, 1, device="cpu")
    return processors(torch.zeros(1, 1).long(), torch.tensor(SCORES)[None]).softmax(-1)[0].numpy()


@pytest.mark.parametrize("beams", [1, 2])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"temperature": 0.6, "top_k": 20, "top_p": 0.95},
        {"top_k": 0, "temperature": 1.5},
        {"top_k": 0, "top_p": 0.8},
        {"top_k": 2000, "min_p": 0.02},
        {"top_k": 1},
        {"top_p": 0.0},
        {"typical_p": 0.6},
        {"top_k": 0, "epsilon_cutoff": 0.003},
        {"top_k": 0, "eta_cutoff": 0.01, "top_p": 0.99},
    ],
    ids=str,
)
def test_the_same_tokens_are_left_with_the_same_chances(gpt2, options, beams):
    expected = their_chances(gpt2, options, num_beams=beams)
    tokens, left = candidates(Settings(**options), SCORES, least=beams)
    assert tokens.tolist() == np.flatnonzero(expected).tolist()
    np.testing.assert_allclose(np.exp(left) / np.exp(left).sum(), expected[tokens], rtol=1e-4)


def test_tokens_are_drawn_as_often_as_they_are_likely(gpt2):
    options, random, count = {"temperature": 0.8, "top_k": 8}, np.random.default_rng(0), 4000
    settings, expected = Settings(**options), their_chances(gpt2, options) * count
    found = np.bincount([draw(settings, SCORES, random) for _ in range(count)], minlength=5000)
    assert (np.abs(found - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize("beams", [1, 3])
def test_a_seed_repeats_what_the_model_samples(tmp_path, gpt2, beams):
    save(tmp_path, gpt2, do_sample=True, max_new_tokens=8, num_beams=beams)
    predictor = ours(tmp_path, gpt2)
    first, again, other = (predictor.predict(text=PROMPT, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert len({predictor.predict(text=PROMPT) for _ in range(4)}) > 1


def test_samples_and_a_temperature_of_zero_are_greedy(tmp_path, gpt2):
    assets = save(tmp_path, gpt2, do_sample=True, max_new_tokens=6)
    predictor, greedy = ours(tmp_path, gpt2), their_text(gpt2, assets, do_sample=False)
    settings = TextGeneration().samples(predictor.context).settings
    assert predictor.predict(text=PROMPT, **settings) == greedy
    assert predictor.predict(text=PROMPT, temperature=0) == greedy
