"""What a model is measured on."""

import numpy as np
import pytest
from msgspec.structs import replace

from support.graphs import parse, save
from support.text_models import stored_model
from support.tokenizers import write_bert_tokenizer, write_json
from zoo._graph.files import load_graph
from zoo._graph.signature import graph_info
from zoo._plugins.choice import choose
from zoo._store.cases import read_index
from zoo._types.importers import Graph
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import case_inputs
from zoo._verify.samples import add_samples


def sampled(folder, task, text):
    """What the samples are called, and the inputs of those that are measured."""
    path = save(parse(text), folder / "model.onnx")
    graph = graph_info("model", path, Graph(model=load_graph(path)))
    model = replace(stored_model(folder, task), graphs=(graph,))
    what = add_samples(model, choose(BackendSpec, "onnxruntime"), cases := folder / "c", None, None)
    return what, [case_inputs(cases, case) for case in read_index(cases) if not case.transient]


def text_graph(shape):
    return f"""g (int64[{shape}] input_ids, int64[{shape}] attention_mask) => (float[{shape}] y) {{
        y = Cast <to = 1> (input_ids) }}"""


@pytest.mark.parametrize("shape", ["batch, sequence", "1, 40", "5, sequence"])
def test_text_is_masked_padded_and_fitted_to_the_graph(tmp_path, shape):
    write_bert_tokenizer(tmp_path / "assets")
    what, samples = sampled(tmp_path, "fill-mask", text_graph(shape))
    assert what == "100 texts"
    rows = [row for s in samples for row in zip(s["input_ids"], s["attention_mask"], strict=True)]
    assert len({tuple(ids[mask == 1]) for ids, mask in rows}) == 8
    for ids, mask in rows:  # [PAD], [CLS], [SEP] and [MASK] are 0, 2, 3 and 4.
        assert (ids[0], ids[mask == 1][-1], 4 in ids, ids[mask == 0].any()) == (2, 3, True, False)


def test_a_question_comes_with_its_context(tmp_path):
    write_bert_tokenizer(tmp_path / "assets")
    _, samples = sampled(tmp_path, "question-answering", text_graph("batch, sequence"))
    assert all(((sample["input_ids"] == 3).sum(axis=1) == 2).all() for sample in samples)


def test_photographs_go_through_the_processor_whatever_the_task(tmp_path):
    settings = {"size": {"height": 48, "width": 48}, "do_resize": True, "do_normalize": False}
    write_json(
        tmp_path / "assets" / "preprocessor_config.json",
        settings | {"image_processor_type": "ViTImageProcessor"},
    )
    graph = "g (float[n, 3, h, w] pixel_values) => (float[n, 3, h, w] y) { y = Neg (pixel_values) }"
    what, samples = sampled(tmp_path, "depth-estimation", graph)
    assert (what, len(samples)) == ("49 photographs", 4)
    for pixels in (sample["pixel_values"] for sample in samples):
        assert pixels.shape == (1, 3, 48, 48)
        # Unlike noise, neighbours are alike.
        assert np.corrcoef(pixels[..., 1:].ravel(), pixels[..., :-1].ravel())[0, 1] > 0.7


def test_without_preprocessing_files_the_inputs_are_seeded(tmp_path):
    what, samples = sampled(tmp_path, "fill-mask", text_graph("batch, sequence"))
    assert (what, len(samples) >= 3) == ("seeded inputs", True)
