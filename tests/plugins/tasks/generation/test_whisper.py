"""A seeded Whisper that hears one second at a time. transformers' `generate` has the answers."""

import numpy as np
import pytest

from support.generation import encoder_decoder, seeded, transformers
from support.tokenizers import write_json, write_roberta_tokenizer
from zoo._base.errors import ZooError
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
    ours = encoder_decoder(folder, original, "automatic-speech-recognition", (FEATURES,))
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
    }

    def theirs(samples):
        original.generation_config = transformers.GenerationConfig.from_pretrained(assets)
        whole = {"truncation": False, "padding": "longest"} if len(samples) > RATE else {}
        inputs = extractor(samples, sampling_rate=RATE, return_tensors="pt", **whole)
        return tokenizer.decode(original.generate(**inputs)[0], skip_special_tokens=True)

    def configured(name):
        write_json(assets / "generation_config.json", settings[name])
        return ours, theirs

    return configured


def chirps(seconds, seed):
    pitch = np.random.default_rng(seed).uniform(0.05, 2, int(seconds * 10)).repeat(RATE // 10)
    return (np.sin(pitch.cumsum()) * np.linspace(0.01, 1, len(pitch))).astype(np.float32)


@pytest.mark.parametrize("seconds", [0.7, 3.3])
@pytest.mark.parametrize("settings", ["english", "detected", "forced", "named", "translating"])
def test_the_transcript_is_the_same(whisper, settings, seconds):
    ours, theirs = whisper(settings)
    samples, pieces = chirps(seconds, len(settings)), []
    text = ours.predict(audio=(samples, RATE), on_text=pieces.append)
    assert text == theirs(samples) == "".join(pieces) != ""


def test_long_sound_is_refused_where_there_are_no_timestamps(whisper):
    with pytest.raises(ZooError, match="longer than 1 s"):
        whisper("untimed")[0].predict(audio=(chirps(2, 0), RATE))
