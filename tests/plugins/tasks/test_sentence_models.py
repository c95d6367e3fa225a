"""sentence-transformers saves each model here, and gives its right answers."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from support.checkpoint_imports import loaded, request_for, write_json
from support.checkpoints import save_checkpoint
from support.text_models import stored_model
from support.tokenizers import write_roberta_tokenizer
from zoo import Zoo, ZooError
from zoo._plugins.importers import files_beside, narrowed_to
from zoo._runtime.predictor import Predictor
from zoo_importers.checkpoint.importer import CheckpointImporter
from zoo_importers.transformers.importer import TransformersImporter

torch = pytest.importorskip("torch")
st = pytest.importorskip("sentence_transformers")
modules = pytest.importorskip("sentence_transformers.sentence_transformer.modules")

pytestmark = pytest.mark.filterwarnings("ignore:the text is too long")

QUERY, PASSAGES = " Where does ADA live? ", ["She lives in London and works at Acme\n", " a <mask>"]
PROMPTS = {"query": "what is: ", "document": "the city ", "other": "Hello "}
MODES = ("cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken")
ENCODER, WHOLE = "sentence_bert_config.json", "config_sentence_transformers.json"


def encoder(folder, task="feature-extraction", **config):
    size = write_roberta_tokenizer(folder)
    return str(save_checkpoint(folder, "roberta", task, vocab_size=size, **config))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Every kind of pooling and of module."""
    folder = tmp_path_factory.mktemp("sentences")
    torch.manual_seed(0)
    parts = [
        modules.Transformer(encoder(folder / "encoder")),
        modules.Pooling(32, MODES),
        modules.Dense(6 * 32, 12, activation_function=torch.nn.GELU(), use_residual=True),
        modules.LayerNorm(12),
        modules.Dense(12, 8, bias=False),
        modules.Normalize(),
    ]
    st.SentenceTransformer(modules=parts).save(str(folder / "model"), create_model_card=False)
    return folder / "model"


@pytest.fixture
def folder(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def edit(folder, changes):
    for name, settings in changes.items():
        path = folder / name
        write_json(path, (json.loads(path.read_text()) if path.exists() else {}) | settings)


def answers(folder, *asked, pooled=True):
    """What an import of the folder answers. Without `pooled`, its graph ends at the tokens."""
    importer, request = CheckpointImporter(), request_for(folder)
    plan = importer.inspect(request)
    conversion = importer.convert(narrowed_to(plan, request), plan)
    beside, _ = files_beside(request.snapshot, list(plan.files), tokenizer=True)
    assets = {name: (folder / found).read_bytes() for name, found in beside.items()}
    for name, content in (assets | conversion.assets).items():
        (path := folder.parent / "assets" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    model = stored_model(folder.parent, plan.task, inputs=("input_ids", "attention_mask"))
    with loaded(conversion) as run:

        def outputs(graph, inputs):
            return {k: v for k, v in run(inputs).items() if pooled or k != "sentence_embedding"}

        return [Predictor(model, outputs).predict(**each) for each in asked]


def in_order(ranked):
    return [each["score"] for each in sorted(ranked, key=lambda each: each["index"])]


def assert_as_the_original(folder, vector, ranked):
    original = st.SentenceTransformer(str(folder))
    scores = original.similarity(original.encode_query([QUERY]), original.encode_document(PASSAGES))
    np.testing.assert_allclose(vector, original.encode(QUERY), atol=2e-5)
    np.testing.assert_allclose(in_order(ranked), scores[0], atol=5e-5)


ASKED = ({"text": QUERY}, {"text": [QUERY, *PASSAGES]})
WITHOUT_PROMPT = {
    WHOLE: {"prompts": PROMPTS, "default_prompt_name": "other"},
    "1_Pooling/config.json": {"include_prompt": False},
}
SETTINGS = {
    "plain": {},
    "dot": {WHOLE: {"similarity_fn_name": "dot", "truncate_dim": 5}},
    "euclidean": {WHOLE: {"similarity_fn_name": "euclidean"}},
    "manhattan": {WHOLE: {"similarity_fn_name": "manhattan"}},
    "prompts": {WHOLE: {"prompts": PROMPTS, "truncate_dim": 5}},
    "default": {WHOLE: {"prompts": {"passage": "a "}, "default_prompt_name": "passage"}},
    "without-prompt": WITHOUT_PROMPT,
    "lengths": {ENCODER: {"query_length": 5, "document_length": 7, "max_seq_length": 9}},
    "lower-case": {ENCODER: {"do_lower_case": True}},
    "arguments": {ENCODER: {"tokenizer_args": {"model_max_length": 6, "truncation_side": "left"}}},
    "max-length": {ENCODER: {"query_length": 9, "processing_kwargs": {"text": {"max_length": 5}}}},
    "uncut": {ENCODER: {"max_seq_length": 5, "processing_kwargs": {"text": {"truncation": False}}}},
    "bare": WITHOUT_PROMPT
    | {ENCODER: {"processing_kwargs": {"common": {"add_special_tokens": False}}}},
}


@pytest.mark.parametrize(
    ("name", "pooled"), [*((name, True) for name in SETTINGS), ("plain", False)]
)
def test_each_setting_is_followed(folder, name, pooled):
    edit(folder, SETTINGS[name])
    assert_as_the_original(folder, *answers(folder, *ASKED, pooled=pooled))


def test_the_files_of_older_releases_are_read(folder):
    (folder / ENCODER).unlink()
    write_json(folder / "sentence_roberta_config.json", {"max_seq_length": 5})
    old = {
        f"pooling_mode_{key}": True for key in ("cls_token", "lasttoken", "mean_sqrt_len_tokens")
    }
    old |= {f"pooling_mode_{mode}_tokens": True for mode in ("weightedmean", "mean", "max")}
    write_json(folder / "1_Pooling/config.json", {"word_embedding_dimension": 32, **old})
    weights = folder / "2_Dense/model.safetensors"
    torch.save(
        pytest.importorskip("safetensors.torch").load_file(weights),
        weights.with_name("pytorch_model.bin"),
    )
    weights.unlink()
    assert_as_the_original(folder, *answers(folder, *ASKED, pooled=False))


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({ENCODER: {"processing_kwargs": {"text": {"split_special_tokens": True}}}}, "split_spec"),
        ({ENCODER: {"config_args": {"hidden_act": "relu"}}}, "hidden_act"),
        ({ENCODER: {"query_expansion": {"length": 32}}}, "query_expansion"),
        ({ENCODER: {"modality_config": {"message": {}}}}, "chat template"),
        ({ENCODER: {"module_output_name": "sentence_embedding"}}, "modality_config"),
        ({ENCODER: {"unheard_of": 1}}, "unheard_of"),
        ({WHOLE: {"model_type": "SparseEncoder"}}, "SparseEncoder"),
    ],
)
def test_a_setting_that_zoo_cannot_follow_is_refused(folder, changes, named):
    edit(folder, changes)
    with pytest.raises(ZooError, match=named):
        answers(folder, *ASKED)


def cross_encoder(tmp_path, classes, **options):
    source = encoder(tmp_path / "encoder", "text-classification", num_labels=classes)
    st.CrossEncoder(source, **options).save(str(tmp_path / "model"), create_model_card=False)
    return tmp_path / "model"


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"activation_fn": torch.nn.Identity(), "prompts": PROMPTS, "default_prompt_name": "other"},
        {"activation_fn": torch.nn.Tanh(), "prompts": PROMPTS, "max_length": 12},
    ],
)
def test_a_saved_cross_encoder_ranks(tmp_path, options):
    folder = cross_encoder(tmp_path, 1, **options)
    assert TransformersImporter().inspect(request_for(folder)).task == "text-ranking"
    (ranked,) = answers(folder, {"text": QUERY, "text_pair": PASSAGES})
    expected = st.CrossEncoder(str(folder)).predict([(QUERY, passage) for passage in PASSAGES])
    np.testing.assert_allclose(in_order(ranked), expected, atol=2e-5)


def test_a_cross_encoder_of_several_classes_keeps_its_prompt_and_its_way_to_cut(tmp_path):
    folder = cross_encoder(tmp_path, 3, prompts=PROMPTS, default_prompt_name="other")
    cut = {"truncation": "only_second", "max_length": 26}
    edit(folder, {ENCODER: {"processing_kwargs": {"text": cut}}})
    (classes,) = answers(folder, {"text": QUERY, "text_pair": PASSAGES[0]})
    scores = [each["score"] for each in sorted(classes, key=lambda each: each["label"])]
    expected = st.CrossEncoder(str(folder)).predict((QUERY, PASSAGES[0]))
    np.testing.assert_allclose(scores, expected, atol=2e-5)


def add_onnx_file(folder, task):
    import onnx_ir as ir

    request = request_for(folder, task=task)
    files = {name: request.snapshot.files[name] for name in ("config.json", "model.safetensors")}
    request = replace(request, snapshot=replace(request.snapshot, files=files))
    graph = CheckpointImporter().convert(request, None).graphs["model"].model
    (folder / "onnx").mkdir()
    ir.save(graph, folder / "onnx/model.onnx")


def test_the_onnx_file_and_its_export_answer_as_the_folder(folder, tmp_path):
    edit(folder, WITHOUT_PROMPT)
    add_onnx_file(folder, "feature-extraction")
    zoo = Zoo()
    model = zoo.import_model(folder, file="onnx/model.onnx", verify=False)
    zoo.export(model, tmp_path / "export", verify=False)
    for name in ("modules.json", "1_Pooling/config.json", "2_Dense/config.json", WHOLE):
        assert (tmp_path / "export" / name).read_bytes() == (folder / name).read_bytes()
    options = {"task": "sentence-similarity", "tokenizer": str(folder), "verify": False}
    bare = zoo.import_model(folder / "onnx/model.onnx", name="bare", **options)
    for each in (model, zoo.import_model(tmp_path / "export", verify=False), bare):
        with zoo.session(each) as session:
            assert_as_the_original(folder, *(session.predict(**asked) for asked in ASKED))


def test_the_onnx_file_of_a_cross_encoder_ranks(tmp_path):
    from support.onnx_import import import_folder

    add_onnx_file(folder := cross_encoder(tmp_path, 1), "text-classification")
    imported = import_folder(folder)
    assert imported.plan.task == "text-ranking"
    assert "modules.json" in imported.conversion.assets
