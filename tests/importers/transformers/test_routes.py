"""Which of torch's exporters makes a graph, and what happens when torch lacks one."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

from support.checkpoint_imports import request_for, write_json
from support.checkpoints import seeded_model
from support.command_line import zoo as run_zoo
from support.installing import EXTRAS
from zoo import Zoo
from zoo.plugin import DimRange, Unavailable
from zoo_importers._torch.routes import TESTED_TORCH, Route
from zoo_importers.transformers.importer import TransformersImporter

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

from support import torch_archives  # noqa: E402
from zoo_importers.torchscript.importer import TorchScriptImporter  # noqa: E402

WORDS = 100_000
TABLE = torch.randn(WORDS, 2, generator=torch.Generator().manual_seed(0))
CODE = """
import torch
from transformers import PreTrainedConfig, PreTrainedModel

class BagConfig(PreTrainedConfig):
    model_type = "bag"

class Bag(PreTrainedModel):
    config_class = BagConfig

    def __init__(self, config):
        super().__init__(config)
        self.table = torch.nn.Embedding(config.vocab_size, 2)
        self.post_init()

    def forward(self, input_ids):
        x, exporting = self.table(input_ids), torch.compiler.is_exporting()
        {line}
        return x
"""
OLD_EXPORTER = "torch._C._jit_pass_onnx_graph_shape_type_inference"
NEW_EXPORTER = "torch.export.export"


@pytest.fixture(autouse=True)
def own_code_folder(tmp_path_factory, monkeypatch):
    """One for all tests, since workers start afresh in another environment."""
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path_factory.getbasetemp() / "own-code"))


def bag(line="pass"):
    """A table of words, whose own code then runs this line."""
    folder, auto_map = (
        Path("bag").resolve(),
        {"AutoConfig": "bag.BagConfig", "AutoModel": "bag.Bag"},
    )
    config = {"model_type": "bag", "vocab_size": WORDS, "architectures": ["Bag"]}
    write_json(folder / "config.json", config | {"auto_map": auto_map})
    torch.save({"table.weight": TABLE}, folder / "pytorch_model.bin")
    (folder / "bag.py").write_text(CODE.format(line=line))
    return folder


def converted(importer, request):
    request.scratch.mkdir(exist_ok=True)
    return importer.convert(request, importer.inspect(request))


def graph_of(model, folder):
    model.save_pretrained(folder)
    return converted(TransformersImporter(), request_for(folder)).graphs["model"]


def small_encoder():
    return seeded_model("mpnet", num_hidden_layers=1)


@pytest.mark.parametrize(
    ("line", "route"),
    [
        ("pass", Route.EXPORT),
        ("x = x[:, : int(x.shape[1])] if exporting else x", Route.TRACER),
        ("if exporting: x = x + (torch.arange(x.shape[1]) > 40)[:, None]", Route.TRACER),
    ],
    ids=["holds", "fixes a size", "differs when long"],
)
def test_the_tracer_takes_over_wherever_torch_export_falls_short(line, route):
    zoo = Zoo()
    model = zoo.import_model(bag(line), trust=True)
    assert (model.verification.status, model.graphs[0].route) == ("verified", route)
    assert not any("matches the original only" in note for note in model.notes)
    ids = np.arange(3 * 70).reshape(3, 70)
    with zoo.session(model) as session:
        np.testing.assert_allclose(session.run({"input_ids": ids})["last_hidden_state"], TABLE[ids])


def test_the_tracer_takes_over_when_only_verification_finds_the_fault():
    ids = np.array([[5, 777, 6]])
    np.savez("io.npz", input_ids=ids, last_hidden_state=TABLE[ids].numpy())
    folder = bag("if exporting: x = x + (input_ids == 777)[..., None]")
    model = Zoo().import_model(folder, trust=True, bundle="io.npz")
    assert (model.verification.status, model.graphs[0].route) == ("verified", Route.TRACER)


def test_a_graph_that_only_torch_export_makes_is_kept_for_the_sizes_that_hold():
    folder = bag("assert not torch.jit.is_tracing(); x = -x if x.shape[1] > 300 else x")
    (graph,) = Zoo().import_model(folder, trust=True).graphs
    assert (graph.route, graph.dims["sequence"]) == (Route.EXPORT, DimRange(1, 300))
    assert "made by  torch.export" in run_zoo("show", "bag").out


def test_a_decoders_weights_keep_their_names_and_are_stored_once(tmp_path):
    model = seeded_model("llama", "text-generation", num_hidden_layers=1, tie_word_embeddings=True)
    graph = graph_of(model, tmp_path)
    assert graph.route == Route.EXPORT
    stored = graph.model.graph.initializers
    matrices = [x.const_value.size for x in stored.values() if len(x.const_value.shape) == 2]
    assert sum(matrices) == sum(x.numel() for x in model.parameters() if x.ndim == 2)
    assert "model.model.layers.0.mlp.up_proj.weight" in stored
    assert "/model/model/layers.0/mlp/up_proj/MatMul" in [node.name for node in graph.model.graph]
    shapes = (value.shape or () for node in graph.model.graph for value in node.outputs)
    names = {dim.value for shape in shapes for dim in shape if not isinstance(dim, int)}
    assert names <= {"batch", "sequence", "past_sequence", "total_sequence", None}


@pytest.mark.parametrize(
    ("missing", "route"), [(OLD_EXPORTER, Route.EXPORT), (NEW_EXPORTER, Route.TRACER)]
)
def test_either_exporter_does_without_the_other(missing, route, tmp_path, monkeypatch):
    monkeypatch.delattr(missing)
    model, ids = small_encoder(), torch.arange(5, 26).reshape(3, 7)
    graph = graph_of(model, tmp_path)
    session = onnxruntime.InferenceSession(ir.to_proto(graph.model).SerializeToString())
    (logits,) = session.run(None, {"input_ids": ids.numpy(), "attention_mask": ids.numpy() * 0 + 1})
    np.testing.assert_allclose(logits, model(ids).logits.detach(), atol=1e-4)
    assert graph.route == route


def test_torch_export_imports_nothing_of_the_old_exporter():
    code = (
        "import sys, zoo_importers._torch.exporting, zoo_importers.transformers.conversion\n"
        "import zoo_importers.torchscript.loading, zoo_importers.torchscript.exported\n"
        "ours = [vars(m) for name, m in sys.modules.items() if name.startswith('zoo_importers')]\n"
        "homes = {getattr(x, '__module__', getattr(x, '__name__', '')) for m in ours"
        " for x in m.values() if callable(x) or isinstance(x, type(sys))}\n"
        "print([home for home in homes if 'torchscript_exporter' in str(home)])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == "[]"


def test_a_torch_with_neither_exporter_is_told_what_it_lacks(tmp_path, monkeypatch):
    monkeypatch.delattr(OLD_EXPORTER)
    monkeypatch.delattr(NEW_EXPORTER)
    with pytest.raises(Unavailable, match=f"{NEW_EXPORTER}.*lacks.*{OLD_EXPORTER}") as raised:
        graph_of(small_encoder(), tmp_path)
    assert TESTED_TORCH in raised.value.hint


@pytest.mark.parametrize(
    ("save", "missing"),
    [(torch_archives.traced, OLD_EXPORTER), (torch_archives.exported, NEW_EXPORTER)],
)
def test_an_archive_names_what_torch_lacks(save, missing, monkeypatch):
    path = save(torch.nn.Linear(2, 3), torch.ones(1, 2))
    monkeypatch.delattr(missing)
    with pytest.raises(Unavailable, match=f"needs {missing}, which torch .* lacks"):
        converted(TorchScriptImporter(), torch_archives.request_for(path.parent, trusted=True))


def test_torch_is_patched_only_while_the_old_exporter_runs(tmp_path):
    before, patched = dict(vars(torch._C)), {}

    def changed():
        return [name for name, value in before.items() if getattr(torch._C, name) is not value]

    def look(*_):
        patched[bool(torch.jit.is_tracing())] = changed()

    small_encoder().save_pretrained(tmp_path)
    importer, request = TransformersImporter(), request_for(tmp_path)
    with torch.nn.modules.module.register_module_forward_pre_hook(look):
        assert converted(importer, request).graphs["model"].route == Route.EXPORT
        assert patched == {False: []}
        importer.fallback(request, importer.inspect(request))
    assert patched[True]
    assert not changed()


def test_the_hint_names_the_releases_that_the_extras_allow():
    torches = {text.partition(";")[0] for extra in EXTRAS.values() for text in extra}
    assert {text for text in torches if text.startswith("torch>")} == {TESTED_TORCH}
