"""Seeded transformers models as Core ML packages, against torch, and the check that zoo makes."""

import warnings

import numpy as np
import onnx_ir as ir
import pytest
from msgspec import structs

from support.checkpoint_imports import convert, torch_outputs
from support.checkpoints import save_checkpoint, seeded_model
from support.command_line import zoo
from support.graphs import parse, run, save
from support.single_nodes import normal
from support.tokenizers import write_bert_tokenizer
from zoo import UsageError, Zoo
from zoo._base.errors import VerificationError
from zoo._commands.export import files
from zoo._graph.signature import graph_info
from zoo._plugins.choice import choose
from zoo._types.specs import ExporterSpec
from zoo._verify.case_files import add_case
from zoo.plugin import DimRange, ExportRequest, Unavailable

try:
    from support import coreml_imports
    from zoo_coreml.evaluation import evaluate
    from zoo_plugins.exporters.coreml.exporter import CoreMLExporter
except Unavailable as error:
    pytest.skip(error.message, allow_module_level=True)

EIGHT_BITS = {"hidden_size": 64, "intermediate_size": 64}


def converted(folder, model_type, task, **config):
    model = seeded_model(model_type, task, **config)
    model.save_pretrained(folder / "checkpoint")
    return model, convert(folder / "checkpoint", task=task).graphs["model"]


def exported(folder, graph, low, high, **options):
    ir.save(graph.model, folder / "model.onnx")
    dims = dict.fromkeys(("sequence", "total_sequence"), DimRange(low, high))
    dims |= {"batch": DimRange(1, 1), "past_sequence": DimRange(0, 0)}
    request = ExportRequest(graph=folder / "model.onnx", folder=folder, dims=dims)
    return CoreMLExporter(**options).export(request)


def padded_row(graph, length):
    row = {
        "input_ids": np.random.default_rng(0).integers(3, 99, (1, length)),
        "attention_mask": (np.arange(length) < length - 3).astype(np.int64)[None],
        "token_type_ids": np.zeros((1, length), np.int64),
    }
    return {value.name: row[value.name] for value in graph.model.graph.inputs if value.name in row}


def narrowed(inputs):
    return {name: value.astype(np.int32) for name, value in inputs.items()}


@pytest.mark.parametrize(
    ("model_type", "task", "low", "target"),
    [
        ("bert", "fill-mask", 12, "iOS15"),
        ("bert", "fill-mask", 5, "iOS17"),
        ("distilbert", "question-answering", 5, "iOS18"),
        ("distilbert", "fill-mask", 12, "iOS26"),
        ("flaubert", "fill-mask", 12, "iOS16"),
        ("flaubert", "fill-mask", 5, "iOS16"),
        ("roberta", "text-classification", 5, "iOS16"),
        ("gpt2", "text-generation", 12, "iOS17"),
        ("gpt2", "text-generation", 5, "iOS16"),
    ],
)
def test_a_package_computes_what_torch_does(tmp_path, model_type, task, low, target):
    model, graph = converted(tmp_path, model_type, task)
    session = evaluate(exported(tmp_path, graph, low, 12, precision="float32", target=target))
    for length in {low, 12}:
        inputs = padded_row(graph, length)
        expected, actual = torch_outputs(model, inputs), session.run(narrowed(inputs))
        assert actual.keys() == expected.keys()
        for name, value in expected.items():
            np.testing.assert_allclose(actual[name], value, atol=1e-4, err_msg=name)


def test_without_any_sizes_a_decoder_is_flexible_and_keeps_its_cache(tmp_path):
    _, graph = converted(tmp_path, "gpt2", "text-generation")
    request = ExportRequest(graph=save(graph.model, tmp_path / "g.onnx"), folder=tmp_path)
    session = evaluate(CoreMLExporter(precision="float32").export(request))
    ids = {"input_ids": np.arange(6).reshape(2, 3), "attention_mask": np.ones((2, 8), np.int64)}
    names = [value.name for value in graph.model.graph.inputs[2:]]
    past = {name: normal(2, 4, 5, 8, seed=seed) for seed, name in enumerate(names)}
    actual = session.run(narrowed(ids) | {k.replace(".", "_"): v for k, v in past.items()})
    for name, value in run(request.graph, ids | past).items():
        np.testing.assert_allclose(actual[name.replace(".", "_")], value, atol=1e-4)


def without_the_mask(graph):
    for node in graph.model.graph:
        if node.op_type == "Softmax":
            node.replace_input_with(0, node.inputs[0].producer().inputs[0])


def with_a_wrong_operator(graph):
    next(node for node in graph.model.graph if node.op_type == "Erf").op_type = "Sigmoid"


@pytest.mark.parametrize("weights", ["float16", "int8"])
@pytest.mark.parametrize("damage", [None, without_the_mask, with_a_wrong_operator])
def test_the_check_allows_for_rounded_weights_and_no_more(tmp_path, weights, damage):
    model, graph = converted(tmp_path, "bert", "fill-mask", **EIGHT_BITS)
    if damage:
        damage(graph)
    package = exported(tmp_path, graph, 12, 12, weights=weights)
    source = graph_info("model", tmp_path / "model.onnx", graph)
    info = structs.replace(source, path=str(package))
    inputs, cases = padded_row(graph, 12), tmp_path / "cases"
    add_case(cases, info, inputs, torch_outputs(model, inputs), origin="original", reference="t")
    arguments = choose(ExporterSpec, f"coreml:weights={weights}"), [info], [source], cases
    if damage:
        with pytest.raises(VerificationError, match="differs from the model"):
            files.evaluate(*arguments)
    else:
        assert "coremltools" in files.evaluate(*arguments)


def test_narrower_weights_take_less_room_and_tied_ones_are_stored_once(tmp_path):
    model, graph = converted(tmp_path, "bert", "fill-mask", vocab_size=3000, **EIGHT_BITS)
    count = sum(weight.numel() for weight in model.parameters())
    for weights, size in (("float16", 2), ("int8", 1)):
        [file] = exported(tmp_path, graph, 12, 12, weights=weights).rglob("weight.bin")
        assert 0.95 * size * count < file.stat().st_size < 1.15 * size * count


def test_the_folder_has_what_an_app_needs(tmp_path):
    source, out = tmp_path / "classifier", tmp_path / "out"
    size, labels = write_bert_tokenizer(source), {0: "dull", 1: "fine"}
    save_checkpoint(source, task="text-classification", vocab_size=size, id2label=labels)
    zoo("import", source, "--no-verify")
    said = " ".join(zoo("export", "classifier", "-o", out, "--to", "coreml").out.split())
    assert "checked on coremltools" in said
    assert "batch=1, sequence=64" in said
    assert "Apple's Core ML runtime has not run it" in said
    assert (out / "labels.txt").read_text() == "dull\nfine\n"
    assert (out / "vocab.txt").exists()
    assert '"input_ids": MLMultiArray' in (out / "model.swift").read_text()
    assert "Start from `model.swift`" in (out / "README.md").read_text()
    assert "`int32[1, 64]`" in (out / "README.md").read_text()
    arrays = dict(np.load(out / "io.npz"))
    logits = arrays.pop("logits")
    assert {(value.dtype.name, value.shape) for value in arrays.values()} == {("int32", (1, 64))}
    assert not arrays["attention_mask"].all()
    np.testing.assert_allclose(evaluate(out / "model.mlpackage").run(arrays)["logits"], logits)


def test_sizes_can_be_chosen_and_the_check_skipped(tmp_path):
    graph = parse("g (float[?, length] x) => (float[?, length] y) { y = Relu (x) }")
    model, out = Zoo().import_model(save(graph, tmp_path / "relu.onnx")), tmp_path / "out"
    flags = ("--to", "coreml:precision=float32", "--dim", "length=2..9", "--no-verify", "--json")
    result = zoo("export", model.name, "-o", out, *flags).json
    assert result["checked_by"] is None
    assert any("--no-verify" in note for note in result["notes"])
    assert "`float32[1, length]`" in (out / "README.md").read_text()
    assert Zoo().export(model, out, to="coreml", dims={"length": (2, 9)}).checked_by
    with pytest.raises(UsageError, match="--for"):
        Zoo().export(model, out, to="coreml", backend="onnxruntime")


def test_a_classifier_goes_out_without_its_text_output(tmp_path):
    graph = parse("""
        g (float[1, 2] x) => (float[1, 2] scores, string[1] label)
        <string[2] names = {"cat", "dog"}> {
            scores = Softmax (x)
            best = ArgMax <axis = 1, keepdims = 0> (x)
            label = Gather (names, best)
        }""")
    model, out = Zoo().import_model(save(graph, tmp_path / "pets.onnx")), tmp_path / "out"
    result = zoo("export", model.name, "-o", out, "--to", "coreml", "--json").json
    assert result["checked_by"]
    assert any("leaves out label" in note for note in result["notes"])
    assert set(np.load(out / "io.npz")) == {"x", "scores"}


@pytest.mark.parametrize("kind", ["GRU", "LSTM"])
def test_a_traced_recurrent_module_takes_any_length_and_comes_back(tmp_path, kind):
    import torch

    torch.manual_seed(0)
    module, x = getattr(torch.nn, kind)(4, 6, 2, bidirectional=True), normal(7, 3, 4)
    free = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n", 1: "b"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.ones(2, 1, 4),), tmp_path / "m.onnx", dynamo=False, **free)
    request = ExportRequest(graph=tmp_path / "m.onnx", folder=tmp_path / "out", dims={})
    package = CoreMLExporter(precision="float32").export(request)
    expected = module(torch.from_numpy(x))[0].detach()
    np.testing.assert_allclose(evaluate(package).run({"x": x})["y"], expected, atol=1e-5)
    again = ir.to_proto(coreml_imports.convert(package).graphs["model"].model)
    np.testing.assert_allclose(run(again, {"x": x})["y"], expected, atol=1e-5)
