"""A seeded Whisper that hears one second at a time. transformers' `generate` has the answers."""

import numpy as np
import pytest

from support.generation import encoder_decoder, seeded, transformers
from support.tokenizers import write_json, write_roberta_tokenizer
from zoo._base.errors import UsageError, ZooError
from zoo._types.model import TensorInfo

RATE = 16_000
SPECIAL = ("endoftext", "startoftranscript", "en", "fr", "de", "translate", "transcribe")
FEATURES = TensorInfo("input_features", "float32", ("batch", 80, 100))


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whisper")
    size = write_roberta_tokenizer(assets := folder / "assets")
    tokenizer = transformers.WhisperTokenizer.from_pretrained(assets)
    tokenizer.add_tokens(
        [f"<|{name}|>" for name in (*SPECIAL, "notimestamps")], special_tokens=True
    )
    tokenizer.add_tokens([f"<|{tick / 50:.2f}|>" for tick in range(51)])
    tokenizer.save_pretrained(assets)
    ids = {name: size + index for index, name in enumerate(SPECIAL)}
    tokens = dict.fromkeys(("eos_token_id", "pad_token_id", "bos_token_id"), ids["endoftext"])
    tokens["decoder_start_token_id"] = ids["startoftranscript"]
    shape = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1, "init_std": 0.5}
    shape |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}
    shape |= {"max_source_positions": 50, "max_target_positions": 40, "vocab_size": len(tokenizer)}
    original = seeded("AutoModelForSpeechSeq2Seq", "whisper", **shape, **tokens)
    original.config.save_pretrained(assets)
    extractor = transformers.WhisperFeatureExtractor(chunk_length=1)
    extractor.save_pretrained(assets)
    english = tokens | {"no_timestamps_token_id": size + len(SPECIAL), "max_new_tokens": 12}
    english |= {"max_initial_timestamp_index": 5, "begin_suppress_tokens": [ids["endoftext"]]}
    multilingual = english | {
        "lang_to_id": {f"<|{name}|>": ids[name] for name in ("en", "fr", "de")},
        "task_to_id": {name: ids[name] for name in ("translate", "transcribe")},
    }
    settings = {
        "english": english,
        "detected": multilingual | {"forced_decoder_ids": [[1, None], [2, ids["transcribe"]]]},
        "forced": multilingual | {"forced_decoder_ids": [[1, ids["de"]], [2, ids["translate"]]]},
        "named": multilingual | {"language": "French"},
        "translating": multilingual | {"task": "translate"},
        "untimed": tokens,
        "words only": multilingual | {"suppress_tokens": list(ids.values())[1:]},
        "beams": multilingual | {"num_beams": 3, "do_sample": True},
        "conditioned": english | {"condition_on_prev_tokens": True},
    }

    def theirs(samples, **options):
        original.generation_config = transformers.GenerationConfig.from_pretrained(assets)
        whole = {"truncation": False, "padding": "longest"} if len(samples) > RATE else {}
        inputs = extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
        tokens = original.generate(**inputs, **options)
        if not options.get("return_segments"):
            return tokenizer.decode(tokens[0], skip_special_tokens=True)
        return [
            {
                "timestamp": [round(float(each[key]), 2) for key in ("start", "end")],
                "text": tokenizer.decode(each["tokens"], skip_special_tokens=True),
            }
            for each in tokens["segments"][0]
        ]

    def configured(name):
        write_json(assets / "generation_config.json", settings[name])
        ours = encoder_decoder(folder, original, "automatic-speech-recognition", (FEATURES,))
        return ours, theirs

    return configured


def chirps(seconds, seed):
    pitch = np.random.default_rng(seed).uniform(0.05, 2, int(seconds * 10)).repeat(RATE // 10)
    return (np.sin(pitch.cumsum()) * np.linspace(0.01, 1, len(pitch))).astype(np.float32)


@pytest.mark.parametrize("seconds", [0.7, 3.3])
@pytest.mark.parametrize(
    "settings", ["english", "detected", "forced", "named", "translating", "beams"]
)
def test_the_transcript_is_the_same(whisper, settings, seconds):
    ours, theirs = whisper(settings)
    samples, pieces = chirps(seconds, len(settings)), []
    text = ours.predict(audio=(samples, RATE), on_text=pieces.append)
    assert text == theirs(samples) == "".join(pieces) != ""


@pytest.mark.parametrize("settings", ["forced", "named"])
@pytest.mark.parametrize(
    "asked", [{"language": "de"}, {"task": "translate"}, {"language": "english", "num_beams": 2}]
)
def test_the_user_chooses_language_and_task(whisper, settings, asked):
    ours, theirs = whisper(settings)
    samples = chirps(0.7, 1)
    assert ours.predict(audio=(samples, RATE), **asked) == theirs(samples, **asked)


@pytest.mark.parametrize("seconds", [0.7, 3.3])
def test_timestamps_are_those_of_the_originals_segments(whisper, seconds):
    ours, theirs = whisper("words only")
    found = ours.predict(audio=(samples := chirps(seconds, 2), RATE), return_timestamps=True)
    segments = theirs(samples, return_timestamps=True, return_segments=True)
    assert found["text"] == theirs(samples, return_timestamps=True)
    assert [chunk["text"] for chunk in found["chunks"]] == [each["text"] for each in segments]
    pairs = zip(found["chunks"], segments, strict=True)
    closed = [(chunk, each) for chunk, each in pairs if None not in chunk["timestamp"]]
    assert closed
    assert all(chunk["timestamp"][1] == each["timestamp"][1] for chunk, each in closed)


@pytest.mark.parametrize(
    ("settings", "asked", "message"),
    [
        ("named", {"language": "xx"}, "has no language xx"),
        ("named", {"task": "sing"}, "has no task sing"),
        ("named", {"return_timestamps": "word"}, "return_timestamps=word"),
        ("english", {"language": "de"}, "no languages to choose from"),
    ],
)
def test_what_the_model_lacks_is_refused(whisper, settings, asked, message):
    with pytest.raises(UsageError, match=message):
        whisper(settings)[0].predict(audio=(chirps(0.5, 0), RATE), **asked)


def test_a_window_that_would_need_the_text_before_is_refused(whisper):
    with pytest.raises(ZooError, match="condition_on_prev_tokens"):
        whisper("conditioned")[0].predict(audio=(chirps(3, 0), RATE))


def test_long_sound_is_refused_where_there_are_no_timestamps(whisper):
    with pytest.raises(ZooError, match="longer than 1 s"):
        whisper("untimed")[0].predict(audio=(chirps(2, 0), RATE))
