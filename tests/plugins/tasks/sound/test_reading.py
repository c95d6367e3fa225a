"""Sound as people have it, against the same tones computed at the model's rate."""

import io
import sys

import numpy as np
import pytest

from support.media_models import chord, collected_warnings
from zoo import ZooError
from zoo_plugins.tasks.sound.reading import read_sound

soundfile = pytest.importorskip("soundfile")

SOUND = chord(2)


def saved(samples, rate, kind="WAV", subtype=None):
    file = io.BytesIO()
    soundfile.write(file, samples, rate, subtype, format=kind)
    return file.getvalue()


def assert_is_the_chord(audio, tolerance=1e-3):
    np.testing.assert_allclose(read_sound(audio, 16_000), SOUND, atol=tolerance, strict=True)


@pytest.mark.parametrize("rate", [8_000, 16_000, 44_100])
@pytest.mark.parametrize(
    ("kind", "subtype", "tolerance"),
    [
        ("WAV", "PCM_16", 1e-3),
        ("WAV", "PCM_U8", 0.02),
        ("WAV", "FLOAT", 1e-3),
        ("FLAC", "PCM_24", 1e-3),
        ("MP3", None, 0.05),
        ("OGG", None, 0.05),
    ],
)
def test_any_format_and_rate_mono_or_stereo(tmp_path, rate, kind, subtype, tolerance):
    mono = chord(2, rate)
    assert_is_the_chord(saved(mono, rate, kind, subtype), tolerance)
    path = tmp_path / "misnamed é.raw"
    path.write_bytes(saved(np.stack([1.5 * mono, 0.5 * mono], axis=1), rate, kind, subtype))
    assert_is_the_chord(path, tolerance)


def test_files_that_were_written_to_a_pipe_state_no_length():
    wav, flac = bytearray(saved(SOUND, 16_000)), bytearray(saved(SOUND, 16_000, "FLAC"))
    wav[4:8] = wav[40:44] = b"\xff" * 4
    flac[22:42] = bytes(20)
    assert_is_the_chord(wav)
    assert_is_the_chord(flac)


def test_an_mp3_with_cover_art():
    tag = b"ID3\x03\0\0" + bytes([0, 8, 0, 0]) + bytes(8 << 14)
    assert_is_the_chord(tag + saved(SOUND, 16_000, "MP3"), 0.05)


def test_each_of_the_joined_mp3_files_may_have_a_tag():
    song = b"ID3\x03\0\0\0\0\x10\0" + b"\xff\xfb" * 1024 + saved(SOUND, 16_000, "MP3")
    np.testing.assert_allclose(read_sound(song * 2, 16_000), np.tile(SOUND, 2), atol=0.05)


def test_joined_mp3_files_are_read_to_the_end():
    first, second = saved(SOUND, 16_000, "MP3"), saved(chord(2, 44_100), 44_100, "MP3")
    samples = read_sound(bytes(300) + first + b"TAG" + bytes(125) + second, 16_000)
    np.testing.assert_allclose(samples, np.tile(SOUND, 2), atol=0.05)


def test_an_mp3_that_states_no_length_is_read_to_the_end():
    noise = np.random.default_rng(0).normal(0, 0.3, 8_000)
    content = saved(np.concatenate([noise, np.zeros(64_000)]), 16_000, "MP3")
    after_the_header = content[content.index(b"Xing") + 4 :]
    assert len(read_sound(after_the_header, 16_000)) == pytest.approx(73_000, abs=1_000)


@pytest.mark.parametrize("seed", range(5))
def test_bytes_that_only_look_like_a_frame_add_no_sound(seed):
    junk = b"APETAGEX\xff\xfb\x90\0" + np.random.default_rng(seed).bytes(20_000)
    assert_is_the_chord(saved(SOUND, 16_000, "MP3") + junk, 0.05)
    with pytest.raises(ZooError, match="no sound file"):
        read_sound(junk, 16_000)


FAST = chord(2, 48_000)


@pytest.mark.parametrize(
    "audio",
    [
        (FAST, 48_000),
        (48_000, (FAST * 2**15).astype(np.int16)),
        (np.stack([FAST, FAST]), 48_000.0),
        (np.stack([FAST, FAST], axis=1).astype(np.float64), np.int64(48_000)),
        {"raw": FAST, "sampling_rate": 48_000},
        {"path": "a.wav", "array": SOUND.tolist(), "sampling_rate": 16_000},
    ],
)
def test_samples_with_their_rate(audio):
    assert_is_the_chord(audio)


def test_samples_without_a_rate_draw_a_warning():
    with collected_warnings() as events:
        assert_is_the_chord(SOUND)
    assert "16000 Hz" in events[0].text


BAD = {
    "is empty": b"",
    "no sound file": b"<html>Not found</html>",
    "M4A": b"\0\0\0\x18ftypM4A " + bytes(40),
    "cut short": saved(SOUND, 16_000, "FLAC")[:9000],
    "no samples": saved(SOUND[:0], 16_000),
    "rate of 1 Hz": saved(SOUND, 1),
    "6 hours": (np.broadcast_to(np.float32(0), 10**9), 8_000),
    "NaN": (np.array([0, np.nan]), 16_000),
    "int64": (np.arange(100), 16_000),
    "with their rate": {"array": SOUND},
    "No such file": "absent.wav",
}


@pytest.mark.parametrize("message", BAD)
def test_what_is_no_sound_is_refused(message):
    with pytest.raises(ZooError, match=message) as refusal:
        read_sound(BAD[message], 16_000)
    assert refusal.value.hint


def test_without_the_extra_the_error_says_what_to_install(monkeypatch):
    content = saved(SOUND, 16_000)
    monkeypatch.setitem(sys.modules, "soundfile", None)
    with pytest.raises(ZooError) as refusal:
        read_sound(content, 16_000)
    assert refusal.value.hint == "pip install soundfile soxr"
    assert_is_the_chord((SOUND, 16_000))
