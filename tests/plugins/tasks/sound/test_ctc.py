"""Transcripts against transformers' pipeline and tokenizer."""

import numpy as np
import pytest

from support.media_models import WAVEFORM, chord, media_model, torch_runner
from zoo import ZooError
from zoo._types.model import TensorInfo
from zoo_plugins.tasks.sound.ctc import transcribe

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

VOCABULARY = {token: at for at, token in enumerate(["A", "B", "|", "'", ".", "<unk>", "<pad>"])}


def spelling_model(folder, tensor=WAVEFORM, **files):
    return media_model(folder, tensor, **{"preprocessor_config": {}, "vocab": VOCABULARY} | files)


def spell(graph, inputs):
    """Scores, for each frame of 400 samples every 320, the id that its first sample holds."""
    ids = inputs["input_values"][0, :-399:320].astype(int)
    return {"logits": np.eye(12)[ids][None]}


def sound_of(ids):
    return np.repeat([*ids, 0], 320)[:-240].astype(np.float32), 16_000


@pytest.mark.parametrize(("seconds", "options"), [(1, {}), (52, {"chunk_length_s": 30})])
def test_a_seeded_model_transcribes_as_the_pipeline(tmp_path, seconds, options):
    model = spelling_model(tmp_path)
    tokenizer = transformers.Wav2Vec2CTCTokenizer(model.assets / "vocab.json")
    extractor = transformers.Wav2Vec2FeatureExtractor()
    transformers.Wav2Vec2Processor(extractor, tokenizer).save_pretrained(model.assets)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    torch.manual_seed(0)
    network = transformers.Wav2Vec2ForCTC(
        transformers.Wav2Vec2Config(conv_dim=[8] * 7, num_hidden_layers=1, vocab_size=9, **sizes)
    ).eval()
    pipeline = transformers.pipeline(
        "automatic-speech-recognition", network, tokenizer=tokenizer, feature_extractor=extractor
    )
    sound = chord(seconds)
    expected = pipeline(sound, **options)["text"]
    assert len(expected) > 10
    assert transcribe(model, torch_runner(network), (sound, 16_000)) == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_lower_case": True, "clean_up_tokenization_spaces": True},
        {"pad_token": "A", "word_delimiter_token": "B"},
        {"target_lang": "fra"},
    ],
)
@pytest.mark.parametrize("length", ["samples", 5_000])
def test_decoding_is_the_tokenizers_in_one_window_or_many(tmp_path, options, length):
    vocabulary = {"eng": {"X": 0}, "fra": VOCABULARY} if "target_lang" in options else VOCABULARY
    tensor = TensorInfo("input_values", "float32", (1, length))
    model = spelling_model(tmp_path, tensor, vocab=vocabulary)
    tokenizer = transformers.Wav2Vec2CTCTokenizer(model.assets / "vocab.json", **options)
    tokenizer.save_pretrained(model.assets)
    ids = [*np.random.default_rng(0).integers(0, 12, 300).tolist(), 0]
    assert transcribe(model, spell, sound_of(ids)) == tokenizer.decode(ids)


def test_phonemes_stand_apart(tmp_path):
    model = spelling_model(tmp_path)
    tokenizer = transformers.Wav2Vec2PhonemeCTCTokenizer(
        model.assets / "vocab.json", do_phonemize=False, word_delimiter_token="|"
    )
    tokenizer.save_pretrained(model.assets)
    ids = [0, 0, 6, 0, 2, 1, 1]
    assert transcribe(model, spell, sound_of(ids)) == tokenizer.decode(ids) == "A A B"


def test_long_sound_is_heard_in_windows(tmp_path):
    lengths = []

    def run(graph, inputs):
        lengths.append(inputs["input_values"].size)
        return spell(graph, inputs)

    assert transcribe(spelling_model(tmp_path), run, sound_of([0, 1] * 2000)) == "AB" * 2000
    assert max(lengths) == 30 * 16_000


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"vocab": {}}, "no vocab.json"),
        ({"vocab": {"A": 0}}, "the blank"),
        ({"tokenizer_config": {"tokenizer_class": "BertTokenizer"}}, "BertTokenizer"),
    ],
)
def test_an_alphabet_that_cannot_be_read_is_refused(tmp_path, files, message):
    with pytest.raises(ZooError, match=message):
        transcribe(spelling_model(tmp_path, **files), spell, sound_of([0]))
