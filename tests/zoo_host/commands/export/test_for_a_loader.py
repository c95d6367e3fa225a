"""The host's part of an export for a loader, with a loader whose faults can be chosen."""

import subprocess
import sys

import pytest
from huggingface_hub import ModelCard

from support.command_line import hide_modules, install_plugin, zoo
from support.tokenizers import write_bert_tokenizer

pytest.importorskip("torch")

SHELF = """
from pathlib import Path
from zoo.plugin import ExporterSpec, ExportRequest, Layout, Unavailable, hookimpl

@hookimpl
def zoo_register_exporters():
    yield ExporterSpec(name="shelf", target="shelf:Shelf", for_loader=True)

class Shelf:
    def __init__(self, fault: str = ""):
        self.fault = fault

    def write(self, request):
        from zoo_plugins.exporters.onnx import OnnxExporter

        graphs = {}
        for precision, model in request.models.items():
            (graph,) = model.graphs
            name = "model" if precision == "float32" else f"model_{precision}"
            one = ExportRequest(
                graph=Path(graph.path), folder=request.folder / "onnx",
                name=name, dims=graph.dims, task=model.task, labels=model.labels,
            )
            graphs[precision] = {"model": OnnxExporter().export(one)}
        if self.fault == "case":
            (request.folder / "tokenizer_config.json").write_text('{"do_lower_case": false}')
        return Layout(graphs=graphs, library="shelf", snippet="open()", language="js", setup="get")

    def loader(self):
        if self.fault == "absent":
            raise Unavailable("shelf is not installed", "get shelf")
        return "shelf 1.0"

    def answers(self, request, precision, items, settings):
        import numpy as np, onnxruntime, tokenizers

        name = "model" if precision == "float32" else f"model_{precision}"
        session = onnxruntime.InferenceSession(request.folder / "onnx" / f"{name}.onnx")
        tokenizer = tokenizers.Tokenizer.from_file(str(request.folder / "tokenizer.json"))
        tokenizer.enable_truncation(request.model.graphs[0].dims["sequence"].high)
        answers = []
        for item in items:
            row = tokenizer.encode(*item.texts)
            feed = {"input_ids": row.ids, "attention_mask": row.attention_mask}
            feed["token_type_ids"] = row.type_ids
            logits = session.run(None, {k: np.array([v]) for k, v in feed.items()})[0][0]
            scores = np.exp(logits.astype(float)) / np.exp(logits.astype(float)).sum()
            labels = request.model.labels[:: -1 if self.fault == precision else 1]
            pairs = sorted(zip(scores.tolist(), labels), reverse=True)
            answers.append([{"label": label, "score": score} for score, label in pairs])
        return answers
"""
CARD = (
    "\ufeff---\r\nlicense: mit\r\nbase_model:\r\n- google-bert/bert-base-uncased\r\n---\r\n# Mine"
)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    import transformers

    from support.checkpoints import save_checkpoint

    root = tmp_path_factory.mktemp("shelf")
    (folder := root / "classifier").mkdir()
    size = write_bert_tokenizer(folder)
    save_checkpoint(folder, task="text-classification", vocab_size=size, id2label={0: "a", 1: "b"})
    transformers.AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    (folder / "README.md").write_bytes(CARD.encode())
    home = {"ZOO_HOME": str(root / "home")}
    zoo("import", folder, "--dtype", "float16", env=home)
    return home | install_plugin(root / "site", "shelf", SHELF)


def export(env, out, to, expect=0):
    return zoo("export", "classifier", "--to", to, "-o", out, "--json", env=env, expect=expect)


def test_the_folder_has_a_card_and_imports_again_with_its_proof_and_no_torch(env, tmp_path):
    out = tmp_path / "out"
    assert export(env, out, "shelf").json["checked_by"] == "shelf 1.0"
    card = ModelCard.load(out / "README.md")
    assert (card.data.license, card.data.base_model) == ("mit", "google-bert/bert-base-uncased")
    assert (card.data.pipeline_tag, card.data.library_name) == ("text-classification", "shelf")
    assert "onnx/model_float16.onnx" in card.text
    assert "against float32" in card.text
    bare = hide_modules(tmp_path / "bare", "torch", "transformers")
    again = zoo("import", out, "--json", env=bare).json["models"][0]["verification"]
    assert (again["status"], again["covers"]) == ("verified", "answers")
    assert "transformers" in again["reference"]
    half = zoo("import", out, "--file", "onnx/model_float16.onnx", "--name", "half", "--json")
    assert half.json["models"][0]["verification"]["status"] == "approximate"

    (out / "tokenizer_config.json").write_text('{"do_lower_case": false}')
    assert "another answer" in zoo("import", out, "--name", "changed", expect=1).err


@pytest.mark.parametrize(("fault", "runner"), [("float32", "shelf 1.0"), ("case", "onnxruntime")])
def test_a_folder_that_answers_otherwise_is_not_written(env, tmp_path, fault, runner):
    done = export(env, tmp_path / "out", f"shelf:fault={fault}", expect=1)
    assert f"fails on {runner}" in done.out + done.err
    assert not (tmp_path / "out").exists()


def test_a_variant_that_fails_in_the_loader_is_left_out(env, tmp_path):
    notes = export(env, tmp_path, "shelf:fault=float16").json["notes"]
    assert any("classifier:float16 is left out" in note for note in notes)
    assert sorted(path.name for path in (tmp_path / "onnx").glob("*.onnx")) == ["model.onnx"]


def test_without_the_loader_the_export_claims_only_what_ran(env, tmp_path):
    result = export(env, tmp_path, "shelf:fault=absent").json
    assert result["checked_by"].startswith("onnxruntime")
    assert any("get shelf" in note for note in result["notes"])
    assert "shelf has not opened this folder" in (tmp_path / "README.md").read_text()


def test_the_command_that_installs_the_loader_has_a_line_of_its_own(env, tmp_path):
    result = zoo("export", "classifier", "--to", "shelf:fault=absent", "-o", tmp_path, env=env)
    assert "hint: get shelf" in result.err.splitlines()


def test_the_snippet_of_a_plain_export_runs(env, tmp_path):
    export(env, tmp_path, "onnx")
    snippet = (tmp_path / "README.md").read_text().split("```python\n")[1].split("```")[0]
    printed = subprocess.check_output([sys.executable, "-c", snippet], cwd=tmp_path, text=True)
    assert printed.startswith("logits (")


def test_a_card_promises_test_data_only_where_the_folder_has_some(env, tmp_path):
    for flags, has_data in (((), True), (("--no-verify",), False)):
        out = tmp_path / str(has_data)
        zoo("export", "classifier", "--to", "shelf", "-o", out, *flags, env=env)
        assert any(out.rglob("*io.npz")) is has_data
        assert ("test data" in (out / "README.md").read_text()) is has_data
