"""transformers' feature extractors for sound. Their fields are preprocessor_config.json's keys."""

from typing import Annotated, ClassVar

import numpy as np
from msgspec import Meta, Struct

from zoo.plugin import Model
from zoo_plugins.tasks import media
from zoo_plugins.tasks.sound.reading import HIGHEST_RATE, LOWEST_RATE
from zoo_plugins.tasks.sound.spectra import KALDI_FRAME, KALDI_HOP, kaldi_spectrum, whisper_spectrum

Count = Annotated[int, Meta(ge=1, le=8192)]

_LONGEST_SECONDS = 120
_INT16_SCALE = 2**15
_POVEY = 0.85

_HARMLESS = (
    *("feature_size", "padding_side", "return_attention_mask", "tokenizer_class"),
    *("mel_filters", "n_samples", "nb_max_frames", "window"),  # They follow from the others.
    "dither",  # Noise for training, which would make the answer vary.
)


class Extractor(Struct, frozen=True, kw_only=True):
    sampling_rate: Annotated[int, Meta(ge=LOWEST_RATE, le=HIGHEST_RATE)] = 16_000
    padding_value: float = 0.0

    time_is_last: ClassVar[bool] = False
    """Whether the graph takes [features, time]."""
    cuts: ClassVar[bool] = False
    """Whether transformers keeps only the start of sound that is longer than `longest`."""

    def features(self, samples: np.ndarray) -> np.ndarray:
        """An array whose first axis is time."""
        raise NotImplementedError

    def hop(self) -> int:
        """The samples in one step of that axis."""
        return KALDI_HOP

    def span(self, steps: int) -> int:
        """The most samples that give so many steps."""
        return steps * self.hop() + KALDI_FRAME - 1

    def shortest(self) -> int:
        """The fewest samples that give features."""
        return KALDI_FRAME + KALDI_HOP

    def longest(self) -> int:
        """The most samples for one run. Attention's memory grows with their square."""
        return _LONGEST_SECONDS * self.sampling_rate


class Wav2Vec2(Extractor, frozen=True):
    do_normalize: bool = True

    def features(self, samples: np.ndarray) -> np.ndarray:
        return _standardised(samples.astype(np.float64)) if self.do_normalize else samples

    def hop(self) -> int:
        return 1

    def span(self, steps: int) -> int:
        return steps

    def shortest(self) -> int:
        return KALDI_FRAME  # What wav2vec2's convolutions see at once.


class Whisper(Extractor, frozen=True):
    feature_size: Count = 80
    hop_length: Annotated[int, Meta(ge=16, le=LOWEST_RATE)] = 160
    chunk_length: Annotated[int, Meta(ge=1, le=600)] = 30
    n_fft: Count = 400

    time_is_last: ClassVar[bool] = True
    cuts: ClassVar[bool] = True

    def features(self, samples: np.ndarray) -> np.ndarray:
        missing = self.longest() - len(samples)
        return whisper_spectrum(
            np.pad(samples, (0, missing), constant_values=self.padding_value),
            rate=self.sampling_rate,
            bands=self.feature_size,
            frame=self.n_fft,
            hop=self.hop_length,
        )

    def hop(self) -> int:
        return self.hop_length

    def span(self, steps: int) -> int:
        return steps * self.hop_length

    def longest(self) -> int:
        return self.chunk_length * self.sampling_rate


class AST(Extractor, frozen=True):
    num_mel_bins: Count = 128
    max_length: Count = 1024
    do_normalize: bool = True
    mean: float = -4.2677393
    std: Annotated[float, Meta(gt=0)] = 4.5689974

    cuts: ClassVar[bool] = True

    def features(self, samples: np.ndarray) -> np.ndarray:
        levels = kaldi_spectrum(
            samples, rate=self.sampling_rate, bands=self.num_mel_bins, sharpness=1
        )[: self.max_length]
        levels = np.pad(levels, [(0, self.max_length - len(levels)), (0, 0)])
        return (levels - self.mean) / (2 * self.std) if self.do_normalize else levels

    def longest(self) -> int:
        return self.span(self.max_length)


class _Kaldi(Extractor, frozen=True):
    num_mel_bins: Count = 80

    def levels(self, samples: np.ndarray) -> np.ndarray:
        return kaldi_spectrum(
            samples * _INT16_SCALE,
            rate=self.sampling_rate,
            bands=self.num_mel_bins,
            sharpness=_POVEY,
        )


class Speech2Text(_Kaldi, frozen=True):
    do_ceptral_normalize: bool = True
    normalize_means: bool = True
    normalize_vars: bool = True

    def features(self, samples: np.ndarray) -> np.ndarray:
        levels = self.levels(samples)
        if self.do_ceptral_normalize and self.normalize_means:
            levels -= levels.mean(axis=0)
        if self.do_ceptral_normalize and self.normalize_vars:
            levels /= np.maximum(levels.std(axis=0), 1e-7)
        return levels


class SeamlessM4T(_Kaldi, frozen=True):
    stride: Annotated[int, Meta(ge=1, le=64)] = 2

    def features(self, samples: np.ndarray) -> np.ndarray:
        """transformers pads an odd last frame and masks it. Here it is left out."""
        levels = _standardised(self.levels(samples), ddof=1)
        steps = len(levels) // self.stride
        return levels[: steps * self.stride].reshape(steps, -1)

    def hop(self) -> int:
        return KALDI_HOP * self.stride

    def shortest(self) -> int:
        return KALDI_FRAME + self.hop()


_EXTRACTORS = {kind.__name__: kind for kind in (AST, SeamlessM4T, Speech2Text, Wav2Vec2, Whisper)}
_BY_MODEL_TYPE = {
    "audio-spectrogram-transformer": "AST",
    "speech_to_text": "Speech2Text",
    "whisper": "Whisper",
    **dict.fromkeys(("seamless_m4t", "seamless_m4t_v2", "wav2vec2-bert"), "SeamlessM4T"),
    **dict.fromkeys(("data2vec-audio", "hubert", "moonshine", "sew", "sew-d"), "Wav2Vec2"),
    **dict.fromkeys(("unispeech", "unispeech-sat", "wavlm"), "Wav2Vec2"),
    **dict.fromkeys(("wav2vec2", "wav2vec2-conformer"), "Wav2Vec2"),
}


def extractor_of(model: Model) -> Extractor:
    stored = media.stored_settings(model, "feature_extractor", "audio_processor")
    if stored is None:
        raise media.no_settings(model, "sound", '{"sampling_rate": 16000}')
    name = media.processor_name(model, stored, _EXTRACTORS, _BY_MODEL_TYPE)
    if name is None:  # A file that names no extractor gets the waveform as it is.
        name, stored = "Wav2Vec2", {"do_normalize": False} | stored
    if stored.get("padding_side") == "left":
        raise media.bad_settings(model, "zoo does not understand padding_side left")
    return media.parsed(model, stored, _EXTRACTORS[name], _HARMLESS)


def _standardised(values: np.ndarray, ddof: int = 0) -> np.ndarray:
    spread = np.sqrt(values.var(axis=0, ddof=ddof) + 1e-7)
    standard: np.ndarray = (values - values.mean(axis=0)) / spread
    return standard
