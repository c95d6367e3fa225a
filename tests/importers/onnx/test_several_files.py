"""optimum_bart.zip is optimum-onnx 0.1's export of a tiny BART that was taught to copy its text.

Its answers.json has what transformers 4.57 wrote with that model.
"""

import json
import zipfile
from pathlib import Path

import pytest

from zoo import Zoo
from zoo._cli.models import first_run

LEFT_OUT = {
    "merged": ([], ["encoder", "decoder"]),
    "apart": (["decoder_model_merged"], ["encoder", "decoder", "decoder_with_past"]),
    "uncached": (["decoder_model_merged", "decoder_with_past_model"], ["encoder", "decoder"]),
}


@pytest.mark.parametrize(("left_out", "graphs"), LEFT_OUT.values(), ids=LEFT_OUT)
def test_an_encoder_with_its_decoder_writes_what_transformers_wrote(tmp_path, left_out, graphs):
    with zipfile.ZipFile(Path(__file__).with_name("optimum_bart.zip")) as archive:
        archive.extractall(folder := tmp_path / "bart")
    (folder / "onnx").mkdir()
    for path in list(folder.glob("*.onnx")):
        path.unlink() if path.stem in left_out else path.rename(folder / "onnx" / path.name)
    zoo = Zoo(home=tmp_path / "home")
    model = zoo.import_model(str(folder))
    assert (model.task, model.verification.status) == ("text2text-generation", "verified")
    assert [graph.name for graph in model.graphs] == graphs
    with zoo.session(model.name) as session:
        for case in json.loads((folder / "answers.json").read_text()):
            found = session.predict(
                text=case["text"], num_beams=case["num_beams"], max_new_tokens=10
            )
            assert found == case["answer"]


def test_a_model_whose_task_cannot_answer_is_not_offered_text(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("optimum_bart.zip")) as archive:
        archive.extractall(folder := tmp_path / "bart")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "PhobertTokenizer"}')
    model = Zoo(home=tmp_path / "home").import_model(str(folder))
    assert "PhobertTokenizer" in model.verification.refusal
    assert first_run(model).endswith("--inputs FILE.npz")


def test_a_pattern_chooses_the_parts(tmp_path):
    with zipfile.ZipFile(Path(__file__).with_name("optimum_bart.zip")) as archive:
        archive.extractall(folder := tmp_path / "bart")
    model = Zoo(home=tmp_path / "home").import_model(str(folder), file="*_model.onnx")
    assert [graph.name for graph in model.graphs] == ["encoder", "decoder", "decoder_with_past"]
