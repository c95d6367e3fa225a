"""The built-in tasks pass the suite, and each of its checks finds a planted fault."""

import numpy as np
import onnx
import pytest
from msgspec.structs import replace

from support.command_line import install_plugin
from support.graphs import parse, save
from support.planted_tasks import HOOKS, save_counter
from support.text_models import stored_model
from support.tokenizers import write_bert_tokenizer, write_json
from zoo import Zoo, testing
from zoo._conformance.tasks import TaskChecks
from zoo._graph.files import load_graph
from zoo._graph.signature import graph_info
from zoo.plugin import Graph
from zoo_plugins.tasks import zoo_register_tasks

IDS = "int64[batch, sequence] input_ids"
TEXT = f"{IDS}, int64[batch, sequence] attention_mask"
PIXELS = "float[batch, 3, 4, 4] pixel_values"
VECTORS = "float[batch, sequence, 4] inputs_embeds"
SOUND = "float[batch, samples] input_values"

FOR_EACH_TOKEN = "(float[batch, sequence, n] logits) { logits = Gather (table, input_ids) }"
FOR_THE_TEXT = """(float[batch, n] logits) {
    each = Gather (table, input_ids)
    logits = ReduceMean <axes = [1], keepdims = 0> (each) }"""
FOR_THE_PICTURE = """(float[batch, n] logits) {
    flat = Flatten (pixel_values)
    logits = MatMul (flat, table) }"""
BOXES = """(float[batch, 12, 4] logits, float[batch, 12, 4] pred_boxes) <int64[3] to = {0, 12, 4}> {
    logits = Reshape (pixel_values, to)
    pred_boxes = Sigmoid (logits) }"""
FEATURES = """(float[batch, 12, 4] image_features) <int64[3] to = {0, 12, 4}> {
    image_features = Reshape (pixel_values, to) }"""
AFTER_VECTORS = "(float[batch, sequence, n] logits) { logits = MatMul (inputs_embeds, table) }"
MAPS = "(float[batch, 3, 4, 4] logits) { logits = Mul (pixel_values, table) }"
DEPTH = "(float[batch, 1, 4, 4] depth) { depth = Conv (pixel_values, table) }"
FRAMES = """<int64[1] axis = {1}> {
    wave = Unsqueeze (input_values, axis)
    heard = Conv <strides = [320]> (wave, table)"""
FOR_EACH_FRAME = f"""(float[batch, frames, n] logits) {FRAMES}
    logits = Transpose <perm = [0, 2, 1]> (heard) }}"""
FOR_THE_SOUND = f"""(float[batch, n] logits) {FRAMES}
    logits = ReduceMax <axes = [2], keepdims = 0> (heard) }}"""


def graphs_for(task, words):
    """Each graph's inputs and text, and the shape of its seeded `table`."""
    writer = (TEXT, FOR_EACH_TOKEN, (words, words))
    picture = (PIXELS, FOR_THE_PICTURE, (48, 5))
    if task == "image-to-text":
        return {"encoder": picture, "decoder": (IDS, *writer[1:])}
    if task == "zero-shot-image-classification":
        return {
            "text_model": (TEXT, FOR_THE_TEXT.replace("logits", "text_embeds"), (words, 5)),
            "vision_model": picture,
        }
    if task == "image-text-to-text":
        return {
            "embed_tokens": (IDS, FOR_EACH_TOKEN.replace("logits", "inputs_embeds"), (words, 4)),
            "vision_encoder": (PIXELS, FEATURES, (1,)),
            "decoder_model_merged": (VECTORS, AFTER_VECTORS, (4, words)),
        }
    graph = {
        "audio-classification": (SOUND, FOR_THE_SOUND, (4, 1, 320)),
        "automatic-speech-recognition": (SOUND, FOR_EACH_FRAME, (4, 1, 320)),
        "depth-estimation": (PIXELS, DEPTH, (1, 3, 1, 1)),
        "image-classification": picture,
        "image-feature-extraction": picture,
        "image-segmentation": (PIXELS, MAPS, (3, 4, 4)),
        "object-detection": (PIXELS, BOXES, (1,)),
        "question-answering": (TEXT, FOR_EACH_TOKEN, (words, 2)),
        "text-classification": (TEXT, FOR_THE_TEXT, (words, 3)),
        "text-ranking": (TEXT, FOR_THE_TEXT, (words, 1)),
        "zero-shot-classification": (TEXT, FOR_THE_TEXT, (words, 3)),
    }
    return {"model": graph.get(task, writer)}


def seeded_model(folder, spec):
    assets, graphs = folder / "assets", []
    for name, (inputs, text, shape) in graphs_for(spec.name, write_bert_tokenizer(assets)).items():
        proto = parse(f"g ({inputs}) => {text}")
        table = np.random.default_rng(0).normal(size=shape).astype(np.float32)
        proto.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
        path = save(proto, folder / f"{name}.onnx")
        graphs.append(graph_info(name, path, Graph(model=load_graph(path))))
    write_json(assets / "config.json", {"decoder_start_token_id": 2})
    if spec.name == "image-text-to-text":
        write_json(assets / "processor_config.json", {"image_token": "[MASK]"})
    if spec.name == "zero-shot-image-classification":
        write_json(assets / "logits_config.json", {"scale": 10})
    if "image" in (*spec.takes, *spec.may_take):
        settings = {"image_processor_type": "RTDetrImageProcessor", "size": [4, 4]}
        write_json(assets / "preprocessor_config.json", settings)
    if "audio" in spec.takes:
        write_json(assets / "preprocessor_config.json", {})
        write_json(assets / "tokenizer_config.json", {})
        write_json(assets / "vocab.json", {"<pad>": 0, "|": 1, "A": 2, "B": 3})
    return replace(stored_model(folder, spec.name), graphs=tuple(graphs))


@pytest.fixture(scope="module", params=list(zoo_register_tasks()), ids=lambda spec: spec.name)
def built_in(request, tmp_path_factory):
    return seeded_model(tmp_path_factory.mktemp("model"), request.param)


class TestBuiltIns(testing.TaskSuite):
    @pytest.fixture
    def sample(self, built_in):
        self.name = built_in.task
        return built_in


FAULTS = {
    "counts-needy": "has_settings_that_users_can_reach",
    "counts-clashing": "has_settings_that_users_can_reach",
    "counts:fault=random": "offers_samples",
    "counts:fault=kind": "offers_samples",
    "counts:fault=numpy": "gives_plain_answers",
    "counts:fault=key": "has_the_columns_that_it_names",
    "counts:fault=memory": "keeps_no_state",
    "counts:fault=stream": "streams_what_it_answers",
    "counts:fault=blind": "tells_answers_apart",
    "counts:fault=strict": "tells_answers_apart",
    "counts:fault=unbounded": "tells_answers_apart",
    "counts:fault=litter": "leaves_the_store_alone",
    "counts:fault=raw": "explains_a_missing_file",
    "counts:fault=divide": "explains_a_bad_item",
}


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    place = tmp_path_factory.mktemp("planted")
    install_plugin(place / "site", "planted_task", HOOKS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(place / "site")
        zoo = Zoo(home=place / "home")
        model = zoo.import_model(save_counter(place / "counter"), task="counts", verify=False)
    return place / "site", model


def test_every_check_has_a_planted_fault():
    assert set(FAULTS.values()) == set(TaskChecks.names())


@pytest.mark.parametrize(("name", "check"), FAULTS.items())
def test_the_fault_is_found(name, check, planted, tmp_path_factory, monkeypatch):
    site, model = planted
    monkeypatch.syspath_prepend(site)
    suite = testing.TaskSuite()
    suite.name = "counts"
    suite.test_it(check, model, tmp_path_factory.mktemp("sound"))
    suite.name = name
    with pytest.raises((pytest.fail.Exception, pytest.skip.Exception), match="The rule: "):
        suite.test_it(check, model, tmp_path_factory.mktemp("faulty"))
