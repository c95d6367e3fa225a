import pytest

from support.generation import IDS, LOGITS, predictor, seeded, transformers
from support.tokenizers import write_bert_tokenizer, write_json
from zoo._base.errors import UsageError
from zoo._types.model import GraphInfo, TensorInfo

NLI = ("entailment", "neutral", "contradiction")


def both(folder, classes, task="zero-shot-classification"):
    size = write_bert_tokenizer(assets := folder / "assets")
    write_json(assets / "tokenizer_config.json", {"model_max_length": 32})
    original = seeded(
        "AutoModelForSequenceClassification",
        "bert",
        **{"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
        vocab_size=size,
        initializer_range=0.3,
        id2label=dict(enumerate(classes)),
        label2id={name: index for index, name in enumerate(classes)},
    )
    original.config.save_pretrained(assets)
    others = [TensorInfo(name, "int64", IDS.shape) for name in ("attention_mask", "token_type_ids")]
    graph = GraphInfo("model", "", (IDS, *others), (LOGITS,))
    tokenizer = transformers.AutoTokenizer.from_pretrained(assets)
    return (
        predictor(folder, task, [graph], lambda _, inputs: {"logits": original(**inputs).logits}),
        transformers.pipeline("zero-shot-classification", original, tokenizer=tokenizer),
    )


@pytest.mark.filterwarnings("ignore:the text is too long")
@pytest.mark.parametrize("classes", [NLI, NLI[::-1]])
@pytest.mark.parametrize("labels", [["cat", "a good film", "city"], ["cat"]])
@pytest.mark.parametrize("text", ["I love this movie.", "I love this movie. " * 9])
def test_labels_are_scored_as_the_pipeline_scores_them(tmp_path, classes, labels, text):
    ours, theirs = both(tmp_path, classes)
    found, expected = ours.predict(text=text, labels=labels), theirs(text, labels)
    assert [each["label"] for each in found] == expected["labels"]
    assert [each["score"] for each in found] == pytest.approx(expected["scores"], abs=1e-5)


@pytest.mark.parametrize(
    "settings", [{"multi_label": True}, {"hypothesis_template": "It is about {}, {{ really }}"}]
)
def test_the_pipelines_settings_are_followed(tmp_path, settings):
    ours, theirs = both(tmp_path, NLI)
    text, labels = "I love this movie.", ["cat", "a good film", "city"]
    found, expected = (
        ours.predict(text=text, labels=labels, **settings),
        theirs(text, labels, **settings),
    )
    assert [each["label"] for each in found] == expected["labels"]
    assert [each["score"] for each in found] == pytest.approx(expected["scores"], abs=1e-5)


@pytest.mark.parametrize("template", ["no blank", "{} and {}", "{label}", "{", "{0.__class__}"])
def test_a_template_without_one_blank_is_refused(tmp_path, template):
    with pytest.raises(UsageError, match="where the label goes"):
        both(tmp_path, NLI)[0].predict(text="A cat.", labels=["cat"], hypothesis_template=template)


def test_without_labels_it_gives_its_own_classes(tmp_path):
    found = both(tmp_path, NLI)[0].predict(text=["A cat sat.", "A dog runs."])
    assert {each["label"] for each in found} == set(NLI)


def test_labels_are_chosen_for_each_of_several_texts(tmp_path):
    ours, theirs = both(tmp_path, NLI)
    texts, labels = ["A cat sat.", "A dog runs."], ["cat", "dog"]
    scores = [
        [each["score"] for each in found] for found in ours.predict(text=texts, labels=labels)
    ]
    assert scores == [pytest.approx(each["scores"], abs=1e-5) for each in theirs(texts, labels)]


@pytest.mark.parametrize("task", ["text-classification", "zero-shot-classification"])
def test_a_classifier_of_something_else_takes_no_labels(tmp_path, task):
    ours, _ = both(tmp_path, ("bad", "good"), task)
    with pytest.raises(UsageError, match="no class for entailment"):
        ours.predict(text="A cat sat.", labels=["cat", "dog"])
