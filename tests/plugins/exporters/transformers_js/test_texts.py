"""Models that read text, in the real loader, against transformers and sentence-transformers."""

import json

import numpy as np
import onnxruntime
import pytest

from support.checkpoints import save_checkpoint, seeded_model
from support.tokenizers import write_bert_tokenizer, write_flaubert_tokenizer
from support.tokenizers import write_roberta_tokenizer as write_roberta
from support.transformers_js import exported, printed, scored
from zoo import Zoo, ZooError
from zoo_plugins.exporters import onnx as onnx_exporter
from zoo_plugins.exporters.transformers_js import graphs

transformers = pytest.importorskip("transformers")

TEXT = "What a fine day."
LONG = "the cat sat on a mat , " * 30
NLI = {0: "ENTAILED", 1: "neutral", 2: "refuted"}


def saved(tmp_path, task, model_type="bert", **config):
    """The folder, the model, and its tokenizer, which has no tokenizer.json."""
    folder = tmp_path / "source"
    size = (write_roberta if model_type == "roberta" else write_bert_tokenizer)(folder)
    sizes = {"vocab_size": size, "max_position_embeddings": 512}
    (model := seeded_model(model_type, task, **sizes | config)).save_pretrained(folder)
    return folder, model, transformers.AutoTokenizer.from_pretrained(folder)


def logits(model, tokenizer, *texts, **options):
    return model(**tokenizer(*texts, return_tensors="pt", **options)).logits[0].detach()


def test_a_classifier_goes_out_with_its_variants_and_imports_again(tmp_path):
    labels = {0: "sad", 1: "calm", 2: "glad"}
    options = {"id2label": labels, "max_position_embeddings": 66}
    source, *original = saved(tmp_path, "text-classification", "roberta", **options)
    folder = exported(source, "float16", "int8")
    names = {path.name for path in (folder / "onnx").glob("*.onnx")}
    assert names == {"model.onnx", "model_fp16.onnx", "model_quantized.onnx"}
    expected = scored(labels.values(), logits(*original, TEXT).softmax(-1))
    assert printed(folder) == expected
    cut = logits(*original, LONG, truncation=True, max_length=64)
    assert printed(folder, LONG) == scored(labels.values(), cut.softmax(-1))
    again = Zoo().import_model(folder, name="again")
    assert Zoo().session(again).predict(text=TEXT) == expected


@pytest.mark.parametrize("problem", [None, "regression"])
def test_a_single_score_gets_no_softmax(tmp_path, problem):
    source, *original = saved(tmp_path, "text-classification", num_labels=1, problem_type=problem)
    score = logits(*original, TEXT)
    expected = scored(["LABEL_0"], score if problem else score.sigmoid())
    assert printed(exported(source, task="text-classification")) == expected


def test_labels_are_chosen_whatever_the_class_for_entailment_is_called(tmp_path):
    source, *original = saved(tmp_path, "text-classification", id2label=NLI)
    found = printed(exported(source, task="zero-shot-classification"))
    entailed = [logits(*original, TEXT, f"This example is {x}.")[0] for x in found["labels"]]
    assert found["scores"] == pytest.approx(np.exp(entailed) / np.exp(entailed).sum(), abs=1e-4)


def test_passages_are_ranked(tmp_path):
    source, *original = saved(tmp_path, "text-classification", num_labels=1)
    scores = [
        logits(*original, "Who sings?", x).sigmoid().item() for x in ("Ada sings.", "It rains.")
    ]
    assert printed(exported(source, task="text-ranking")) == pytest.approx(scores, abs=1e-4)


def test_entities_are_those_of_the_pipeline(tmp_path):
    labels = {0: "I-PER", 1: "B-PER", 2: "O"}
    source, model, tokenizer = saved(tmp_path, "token-classification", id2label=labels)
    pipe = transformers.pipeline("token-classification", model, tokenizer=tokenizer, device="cpu")
    expected = pipe("Ada lives in London.", aggregation_strategy="simple")
    found = printed(exported(source))
    assert [(x["entity_group"], x["score"]) for x in found] == [
        (x["entity_group"], pytest.approx(x["score"], abs=1e-4)) for x in expected
    ]
    assert found


def test_a_blank_is_filled(tmp_path):
    source, model, tokenizer = saved(tmp_path, "fill-mask")
    pipe = transformers.pipeline("fill-mask", model, tokenizer=tokenizer, device="cpu")
    expected = pipe("Paris is the [MASK] of France.")
    assert [x["token"] for x in printed(exported(source))] == [x["token"] for x in expected]


def test_a_question_is_answered(tmp_path):
    source, model, tokenizer = saved(tmp_path, "question-answering")
    inputs = tokenizer("Who sings?", "Ada sings.", return_tensors="pt")
    outputs, places = model(**inputs), inputs["token_type_ids"][0].bool()
    places[0], places[-1] = True, False
    starts, ends = (each[0, places].softmax(-1)[1:] for each in outputs.values())
    best = starts.outer(ends).triu().max().item()
    assert printed(exported(source))["score"] == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize(
    ("pooling", "is_dense", "options"),
    [
        ({"pooling_mode": "cls"}, False, {}),
        ({"pooling_mode": "max"}, True, {"truncate_dim": 5}),
        ({"pooling_mode": "mean", "include_prompt": False}, False, {}),
    ],
)
def test_the_snippet_gives_the_sentence_model_s_vector(tmp_path, pooling, is_dense, options):
    library = pytest.importorskip("sentence_transformers")
    from sentence_transformers.sentence_transformer import modules

    encoder = modules.Transformer(str(saved(tmp_path, "feature-extraction")[0]), max_seq_length=48)
    steps = [modules.Pooling(32, **pooling), *[modules.Dense(32, 8)] * is_dense]
    original = library.SentenceTransformer(
        modules=[encoder, *steps, modules.Normalize()],
        prompts={"query": "find: ", "document": "a text: "},
        default_prompt_name="document",
        device="cpu",
        **options,
    )
    original.save(str(tmp_path / "sentences"), create_model_card=False)
    folder = exported(tmp_path / "sentences")
    assert printed(folder) == pytest.approx(original.encode(TEXT), abs=1e-4)
    assert printed(folder, LONG, "query") == pytest.approx(original.encode_query(LONG), abs=1e-4)


def test_large_weights_go_into_sidecars_that_a_browser_can_hold(tmp_path, monkeypatch):
    source, model, tokenizer = saved(tmp_path, "text-classification")
    stored, sidecars = Zoo().import_model(source, verify=False), {}
    monkeypatch.setattr(onnx_exporter, "ONE_FILE_LIMIT", 1000)
    monkeypatch.setattr(graphs, "SIDECAR_BYTES", 70_000)
    path = graphs.write_graphs(stored, "float32", tmp_path / "web", sidecars)["model"]
    count = sidecars["model.onnx"]
    names = {"model.onnx", "model.onnx_data", *(f"model.onnx_data_{n}" for n in range(1, count))}
    assert count > 1 and {each.name for each in path.parent.iterdir()} == names
    feed = dict(tokenizer(TEXT, return_tensors="np"))
    (found,) = onnxruntime.InferenceSession(path).run(["logits"], feed)
    assert found[0] == pytest.approx(logits(model, tokenizer, TEXT), abs=1e-4)


def test_a_tokenizer_that_no_tokenizer_json_describes_is_refused(tmp_path):
    size = write_flaubert_tokenizer(source := tmp_path / "source")
    save_checkpoint(source, "flaubert", "text-classification", vocab_size=size)
    with pytest.raises(ZooError, match="none does what FlaubertTokenizer does"):
        exported(source)
    assert not (tmp_path / "web").exists()


def test_a_type_that_the_loader_lacks_is_named(tmp_path):
    source, *_ = saved(tmp_path, "token-classification", "albert")
    settings = json.loads((source / "config.json").read_text())
    with pytest.raises(ZooError, match=f"Unsupported model type: {settings['model_type']}"):
        exported(source)
