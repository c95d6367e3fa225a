"""A file, bytes or an array as one channel of samples at a given rate."""

import io
import numbers
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from zoo.plugin import Unavailable, UsageError, ZooError, warn
from zoo_plugins.tasks.media import opened
from zoo_plugins.tasks.sound import mp3

Waveform = NDArray[np.float32]

LOWEST_RATE, HIGHEST_RATE = 1_000, 768_000

_MOST_HOURS = 6
_MOST_CHANNELS = 64
_BLOCK = 2**16
_UNKNOWN_LENGTH = 2**62
_UNRECOGNISED_FORMAT = 1
_CONTAINERS = (b"RIFF", b"RIFX", b"RF64", b"riff", b"fLaC", b"OggS", b"FORM", b"caff", b".snd")
_MATROSKA = b"\x1a\x45\xdf\xa3"
_ARRAY_HINT = "give (samples, rate), with floats from -1 to 1 or with 16-bit integers"


def read_sound(audio: Any, rate: int) -> Waveform:
    if isinstance(audio, str | os.PathLike | bytes | bytearray | memoryview | io.IOBase):
        with opened(audio, "sound") as (file, name):
            return _from_file(file, name, rate)
    array, given_rate = _array_and_rate(audio)
    if given_rate is None:
        warn(f"the samples have no rate, and are taken to be at the model's {rate} Hz")
        given_rate = rate
    frames = _frames(array)
    _check_size(len(frames), given_rate, "the sound")
    return _joined([frames], int(given_rate), rate, "the sound")


@contextmanager
def _audio_extra() -> Iterator[None]:
    try:
        yield
    except (ImportError, OSError) as error:  # soundfile raises OSError without libsndfile.
        raise Unavailable(
            f"reading sound needs soundfile and soxr: {error}", "pip install soundfile soxr"
        ) from error


def _from_file(file: IO[bytes], name: str, rate: int) -> Waveform:
    with _audio_extra():
        import soundfile

    class Stream(soundfile.SoundFile):  # type: ignore[misc]
        # soundfile seeks after every block, which garbles MP3 and fails in FLAC of unknown length.
        def seekable(self) -> bool:
            return False

    start, parts, seconds = file.read(12), [], 0.0
    try:
        for recording in _recordings(file, start):
            with Stream(recording) as sound:
                is_stated = sound.format != "MP3" and sound.frames < _UNKNOWN_LENGTH
                _check_size(sound.frames if is_stated else 0, sound.samplerate, name)
                parts.append(_joined(_blocks(sound, name, seconds), sound.samplerate, rate, name))
                seconds += len(parts[-1]) / rate
    except soundfile.LibsndfileError as error:
        if error.code != _UNRECOGNISED_FORMAT:
            raise ZooError(
                f"{name} is cut short or damaged: {error.error_string}", "copy or download it again"
            ) from error
        kind = "MP4, M4A or WebM, so it is " if _is_video_format(start) else ""
        raise ZooError(
            f"{name} is {kind}no sound file that zoo reads",
            "convert it to WAV, FLAC or MP3: `ffmpeg -i FILE sound.flac`",
        ) from error
    return np.concatenate(parts) if len(parts) > 1 else parts[0]


def _recordings(file: IO[bytes], start: bytes) -> Iterator[mp3.Tail]:
    is_container = start.startswith(_CONTAINERS) or _is_video_format(start)
    found = iter(()) if is_container else mp3.recordings(file)
    yield next(found, None) or mp3.Tail(file)
    yield from found


def _is_video_format(start: bytes) -> bool:
    return start[4:8] == b"ftyp" or start.startswith(_MATROSKA)


def _blocks(sound: Any, name: str, seconds_before: float) -> Iterator[np.ndarray]:
    count = round(seconds_before * sound.samplerate)
    while len(block := sound.read(_BLOCK, "float32", always_2d=True)):
        count += len(block)
        _check_size(count, sound.samplerate, name)
        yield block


def _joined(blocks: Iterable[np.ndarray], given_rate: int, rate: int, name: str) -> Waveform:
    """Blocks of [frames, channels], mixed down and resampled as they come."""
    resampler = None
    if given_rate != rate:
        with _audio_extra():
            import soxr
        resampler = soxr.ResampleStream(given_rate, rate, 1)
    parts = [np.zeros(0, np.float32)]
    for block in blocks:
        if not np.isfinite(block).all():
            raise ZooError(f"{name} has samples that are NaN or infinite", "record it again")
        mono = block.mean(axis=1, dtype=np.float64).astype(np.float32)
        parts.append(resampler.resample_chunk(mono) if resampler else mono)
    if resampler:
        parts.append(resampler.resample_chunk(parts[0], last=True))
    samples = np.concatenate(parts)
    if not len(samples):
        raise ZooError(f"{name} has no samples", "give a recording with some sound in it")
    return samples


def _check_size(frames: int, rate: float, name: str) -> None:
    if not LOWEST_RATE <= rate <= HIGHEST_RATE:
        raise ZooError(
            f"{name} has a rate of {rate} Hz",
            f"give one from {LOWEST_RATE:,} to {HIGHEST_RATE:,} samples a second",
        )
    if frames / rate > _MOST_HOURS * 3600:
        raise ZooError(f"{name} lasts longer than the limit of {_MOST_HOURS} hours", "split it")


def _array_and_rate(audio: Any) -> tuple[Any, Any]:
    """Takes a pair in soundfile's order or scipy's, and the dict of transformers and datasets."""
    if isinstance(audio, Mapping):
        audio = (audio.get("raw", audio.get("array")), audio.get("sampling_rate"))
    elif hasattr(audio, "__array__"):
        return audio, None
    if isinstance(audio, tuple | list) and len(audio) == 2:
        for array, rate in (audio, audio[::-1]):
            if isinstance(rate, numbers.Real) and hasattr(array, "__len__"):
                return array, rate
    raise UsageError(
        "sound is one path, the bytes of a file, or samples with their rate", _ARRAY_HINT
    )


def _frames(given: Any) -> np.ndarray:
    """Floats of [frames, channels], from either order of the axes."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise UsageError(f"the samples are no array: {error}", _ARRAY_HINT) from error
    kind, bits = array.dtype.kind, 8 * array.itemsize
    is_pcm = (kind == "i" and bits <= 32) or (kind, bits) == ("u", 8)
    is_shaped = array.ndim == 1 or (array.ndim == 2 and 0 < min(array.shape) <= _MOST_CHANNELS)
    if not is_shaped or not (is_pcm or kind == "f"):
        raise UsageError(f"an array of {array.dtype}{list(array.shape)} is no sound", _ARRAY_HINT)
    if is_pcm:
        array = array / 2 ** (bits - 1) - (kind == "u")
    if array.ndim == 1:
        return array[:, None]
    return array.T if array.shape[0] < array.shape[1] else array
