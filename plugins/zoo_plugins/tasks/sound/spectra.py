"""Log-mel spectra as Whisper and Kaldi compute them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

KALDI_FRAME, KALDI_HOP = 400, 160

_FRAMES_AT_ONCE = 2048
"""An hour's frames at once would take gigabytes."""
_KALDI_FFT = 512
_KALDI_LOWEST_HERTZ = 20
_PREEMPHASIS = 0.97
_WHISPER_HIGHEST_HERTZ = 8000


def whisper_spectrum(
    samples: np.ndarray, *, rate: int, bands: int, frame: int, hop: int
) -> np.ndarray:
    """[frames, bands], within 80 dB of the loudest and scaled to about -1 to 1."""
    frames = sliding_window_view(np.pad(samples, frame // 2, mode="reflect"), frame)[::hop][:-1]
    window = np.hanning(frame + 1)[:-1]
    edges = _slaney_edges(bands + 2, _WHISPER_HIGHEST_HERTZ)
    filters = _triangles(np.linspace(0, rate // 2, frame // 2 + 1), edges)
    filters *= 2 / (edges[2:] - edges[:-2])
    levels = np.empty((len(frames), bands), np.float32)
    for at in range(0, len(frames), _FRAMES_AT_ONCE):
        power = np.abs(np.fft.rfft(frames[at : at + _FRAMES_AT_ONCE] * window)) ** 2
        levels[at : at + _FRAMES_AT_ONCE] = np.log10(np.maximum(power @ filters, 1e-10))
    scaled: np.ndarray = (np.maximum(levels, levels.max() - 8) + 4) / 4
    return scaled


def kaldi_spectrum(samples: np.ndarray, *, rate: int, bands: int, sharpness: float) -> np.ndarray:
    """[frames, bands]. The window is Hann's to the power of `sharpness`: 0.85 gives Povey's."""
    frames = sliding_window_view(samples.astype(np.float64), KALDI_FRAME)[::KALDI_HOP]
    frames = frames - frames.mean(axis=1, keepdims=True)
    frames -= _PREEMPHASIS * np.hstack([frames[:, :1], frames[:, :-1]])
    power = np.abs(np.fft.rfft(frames * np.hanning(KALDI_FRAME) ** sharpness, _KALDI_FFT)) ** 2
    bins = _kaldi_mel(np.fft.rfftfreq(_KALDI_FFT, 1 / rate))
    lowest, highest = _kaldi_mel(np.array([_KALDI_LOWEST_HERTZ, rate // 2]))
    filters = _triangles(bins, np.linspace(lowest, highest, bands + 2))
    levels: np.ndarray = np.log(np.maximum(power @ filters, np.finfo(np.float32).eps))
    return levels


def _triangles(bins: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """[bins, bands]: each band rises from one edge to the next, and falls to the one after."""
    corners = sliding_window_view(edges, 3)
    return np.stack([np.interp(bins, each, (0, 1, 0)) for each in corners], axis=1)


def _kaldi_mel(hertz: np.ndarray) -> np.ndarray:
    mels: np.ndarray = 1127 * np.log1p(hertz / 700)
    return mels


def _slaney_edges(count: int, highest: float) -> np.ndarray:
    """Even steps on Slaney's scale: linear to 15 mel at 1 kHz, then 27 mel a factor of 6.4."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(highest / 1000) / step, count)
    hertz: np.ndarray = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) * step))
    return hertz
