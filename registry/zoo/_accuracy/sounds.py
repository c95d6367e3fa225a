"""Synthetic vowels. They have the pitch, formants and pauses of a voice, and say nothing."""

import numpy as np

from zoo._verification.compare import Array

_FORMANTS = ((730, 1090, 2440), (270, 2290, 3010), (300, 870, 2240), (530, 1840, 2480))
_SYLLABLE_SECONDS = 0.25


def vowels(rate: int, syllables: int, pitch: float) -> Array:
    random = np.random.default_rng(syllables)
    time = np.arange(round(rate * _SYLLABLE_SECONDS)) / rate
    parts = []
    for _ in range(syllables):
        base = pitch * random.uniform(0.85, 1.2)
        harmonics = np.arange(base, min(4000, rate / 2), base)[:, None]
        formants = np.array(_FORMANTS[random.integers(len(_FORMANTS))])
        weights = (
            (1 / (1 + ((harmonics - formants) / 90) ** 2)).sum(axis=1) * base / harmonics[:, 0]
        )
        voice = weights @ np.sin(2 * np.pi * harmonics * time * (1 - 0.2 * time))
        parts.append(voice * np.hanning(len(time)))
    sound = np.concatenate(parts)
    sound = 0.3 * sound / np.abs(sound).max() + random.normal(0, 0.003, len(sound))
    return np.asarray(sound, np.float32)
