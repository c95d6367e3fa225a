"""Answers on seeded models, against transformers' pipelines and the models' own outputs."""

import numpy as np
import pytest

from support.text_models import stored_model
from support.tokenizers import (
    write_bert_tokenizer,
    write_flaubert_tokenizer,
    write_json,
    write_roberta_tokenizer,
)
from zoo._runtime.predictor import Predictor

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

BERT_SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
FAMILIES = {
    "bert": (write_bert_tokenizer, BERT_SIZES | {"initializer_range": 0.5}),
    "roberta": (write_roberta_tokenizer, BERT_SIZES | {"initializer_range": 0.5}),
    "flaubert": (write_flaubert_tokenizer, {"emb_dim": 16, "n_heads": 2, "embed_init_std": 0.5}),
}


def build(folder, task, head, family="bert", shape=("batch", "sequence"), **options):
    """A predictor that runs a transformers model, then that model and its tokenizer."""
    write, sizes = FAMILIES[family]
    assets = folder / "assets"
    config = transformers.AutoConfig.for_model(
        family, vocab_size=write(assets), num_hidden_layers=1, **sizes, **options
    )
    config.save_pretrained(assets)
    torch.manual_seed(0)
    network = getattr(transformers, f"AutoModel{head}").from_config(config).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets)

    def run(graph, inputs):
        with torch.no_grad():
            outputs = network(**{name: torch.tensor(value) for name, value in inputs.items()})
        return {name: value.numpy() for name, value in outputs.items() if torch.is_tensor(value)}

    model = stored_model(folder, task, inputs=tokenizer.model_input_names, shape=shape)
    return Predictor(model, run), network, tokenizer


def assert_same(answer, expected, **keys):
    assert expected
    for ours, theirs in zip(answer, expected, strict=True):
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-5)
        assert [ours[key] for key in keys] == [theirs[key] for key in keys.values()]


@pytest.mark.parametrize("shape", [("batch", "sequence"), (2, 48)])
@pytest.mark.parametrize("family", FAMILIES)
def test_fill_mask_takes_either_mask_and_several(tmp_path, family, shape):
    predictor, network, tokenizer = build(tmp_path, "fill-mask", "ForMaskedLM", family, shape)
    pipeline = transformers.pipeline("fill-mask", model=network, tokenizer=tokenizer)
    mask = tokenizer.mask_token
    answer = predictor.predict(text=f"Paris est [MASK] de {mask}.", top_k=3)
    for ours, theirs in zip(answer, pipeline(f"Paris est {mask} de {mask}.", top_k=3), strict=True):
        assert_same(ours, theirs, token="token")
        assert [each["label"] for each in ours] == [each["token_str"].strip() for each in theirs]


@pytest.mark.parametrize(
    "options",
    [
        {"id2label": {0: "bad", 1: "fair", 2: "good"}},
        {"num_labels": 3, "problem_type": "multi_label_classification"},
        {"num_labels": 1},
        {"num_labels": 1, "problem_type": "regression"},
    ],
)
def test_classes_are_scored_as_the_problem_type_says(tmp_path, options):
    task = "text-classification"
    predictor, network, tokenizer = build(tmp_path, task, "ForSequenceClassification", **options)
    pipeline = transformers.pipeline(task, model=network, tokenizer=tokenizer, top_k=None)
    assert_same(predictor.predict(text="a good film"), pipeline(["a good film"])[0], label="label")
    pair = {"text": "a good film", "text_pair": "I love it"}
    assert_same(predictor.predict(**pair), pipeline([pair])[0], label="label")


def test_several_texts_or_pairs_get_an_answer_each(tmp_path):
    task = "text-classification"
    predictor, network, tokenizer = build(tmp_path, task, "ForSequenceClassification")
    pipeline = transformers.pipeline(task, model=network, tokenizer=tokenizer, top_k=None)
    texts, seconds = ["a good film", "that bad movie"], ["I love it", "the cat"]
    pairs = [{"text": a, "text_pair": b} for a, b in zip(texts, seconds, strict=True)]
    answers = predictor.predict(text=texts) + predictor.predict(text=texts, text_pair=seconds)
    for ours, theirs in zip(answers, pipeline(texts) + pipeline(pairs), strict=True):
        assert_same(ours, theirs, label="label")


@pytest.mark.parametrize("lengths", [(30, 2), (2, 30), (20, 30), (30, 20), (20, 20)])
def test_a_long_pair_is_cut_as_transformers_cuts_it(tmp_path, lengths):
    task = "text-classification"
    predictor, network, tokenizer = build(
        tmp_path, task, "ForSequenceClassification", max_position_embeddings=16
    )
    texts = ["cat " * lengths[0], "dog " * lengths[1]]
    logits = network(
        **tokenizer(*texts, truncation=True, max_length=16, return_tensors="pt")
    ).logits
    with pytest.warns(UserWarning, match="cut from .* to 13"):
        answer = predictor.predict(text=texts[0], text_pair=texts[1])
    assert answer[0]["score"] == pytest.approx(logits.softmax(-1).max().item(), abs=1e-6)


def test_roberta_has_two_positions_fewer_than_its_table(tmp_path):
    predictor, _, _ = build(
        tmp_path, "feature-extraction", "", "roberta", max_position_embeddings=12
    )
    with pytest.warns(UserWarning, match="too long"):
        assert len(predictor.predict(text="the cat " * 20)) == 10


def test_entities_are_grouped_as_by_the_first_token_of_each_word(tmp_path):
    task, labels = "token-classification", ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
    predictor, network, tokenizer = build(
        tmp_path, task, "ForTokenClassification", id2label=dict(enumerate(labels))
    )
    pipeline = transformers.pipeline(
        task, model=network, tokenizer=tokenizer, aggregation_strategy="first"
    )
    text = "Ada Lovelace lives in Saint-Étienne, and works at Acme's 東京 office."
    answer = predictor.predict(text=text)
    assert_same(answer, pipeline(text), label="entity_group", start="start", end="end")
    assert all(each["word"] == text[each["start"] : each["end"]] for each in answer)


def test_the_answer_is_the_likeliest_span_of_the_context(tmp_path):
    predictor, network, tokenizer = build(tmp_path, "question-answering", "ForQuestionAnswering")
    question, context = "Where does Ada live?", "She lives in London and works at Acme"
    inputs = tokenizer(question, context, return_tensors="pt")
    outputs = network(**inputs)
    places = [0] + [at for at, text in enumerate(inputs.sequence_ids()) if text == 1]
    starts, ends = (logits[0, places].softmax(0)[1:].tolist() for logits in outputs.values())
    words = context.split()
    spans = [
        {"score": starts[first] * ends[last], "answer": " ".join(words[first : last + 1])}
        for first in range(len(words))
        for last in range(first, len(words))
    ]
    spans.sort(key=lambda span: -span["score"])
    assert_same(predictor.predict(text=[question, context]), spans[:5], label="answer")


@pytest.mark.parametrize(
    ("options", "activation"),
    [
        ({}, torch.sigmoid),
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, torch.clone),
        ({"sentence_transformers": {"activation_fn": "torch.nn.Tanh"}}, torch.tanh),
    ],
)
def test_passages_are_ranked_with_the_configured_activation(tmp_path, options, activation):
    predictor, network, tokenizer = build(
        tmp_path, "text-ranking", "ForSequenceClassification", num_labels=1, **options
    )
    passages = ["the cat sat", "Paris is the capital of France", "hello"]
    inputs = tokenizer(["what is it"] * 3, passages, padding=True, return_tensors="pt")
    scores = activation(network(**inputs).logits)[:, 0].tolist()
    expected = [{"score": s, "text": p} for s, p in sorted(zip(scores, passages, strict=True))]
    assert_same(predictor.predict(text=["what is it", *passages]), expected[::-1], label="text")


def test_token_vectors_leave_out_the_padding_of_a_fixed_graph(tmp_path):
    predictor, network, tokenizer = build(tmp_path, "feature-extraction", "", shape=(3, 20))
    pipeline = transformers.pipeline("feature-extraction", model=network, tokenizer=tokenizer)
    texts = ["the cat sat on a mat", ""]
    for vectors, text in zip(predictor.predict(text=texts), texts, strict=True):
        np.testing.assert_allclose(vectors, pipeline(text)[0], atol=1e-4)


def test_similarity_follows_the_sentence_settings(tmp_path):
    predictor, network, tokenizer = build(tmp_path, "sentence-similarity", "", "roberta")
    settings = {"max_seq_length": 6, "do_lower_case": True}
    write_json(tmp_path / "assets/sentence_bert_config.json", settings)
    texts = [" The Cat sat on a mat in the city", "My Dog"]
    encoded = [
        tokenizer(text.lower(), truncation=True, max_length=6, return_tensors="pt")
        for text in texts
    ]
    cosine = torch.cosine_similarity(*(network(**each)[0].mean(1) for each in encoded)).item()
    with pytest.warns(UserWarning, match="too long"):
        assert_same(predictor.predict(text=texts), [{"score": cosine, "it": "My Dog"}], label="it")
