"""A fix pins as little as it can, and never a size that was made up."""

import numpy as np
import pytest

from support.faulty_backends import install_faulty_backend
from support.graphs import parse, save
from support.tokenizers import write_bert_tokenizer
from zoo import Zoo

STATIC = "faulty:static=Tanh"
LINES = "g (float[rows, 3, N, width] x) => (float[rows, 3, N, width] y) { y = Tanh (x) }"
STEP = """g (float[b, s, 4] x, float[b, p, 4] past) => (float[b, 4, total] y)
    <float[b, total, 4] all> {
    all = Concat <axis = 1> (past, x)  y = Transpose <perm = [0, 2, 1]> (all) }"""


@pytest.fixture(autouse=True)
def faulty(monkeypatch):
    install_faulty_backend(monkeypatch)


def result_of(tmp_path, text, backend, **options):
    path = save(parse(text), tmp_path / "m.onnx")
    return Zoo().coverage([path], backends=[backend], **options).models[0].results[backend]


def test_a_height_is_asked_for_or_taken_from_the_data(tmp_path):
    result = result_of(tmp_path, LINES, STATIC)
    assert (result.status, result.fix) == ("unsupported", None)
    assert "--dim N=SIZE" in result.detail
    np.savez(tmp_path / "rows.npz", x=np.ones((2, 3, 44, 100), np.float32))
    fix = result_of(tmp_path, LINES, STATIC, data=tmp_path / "rows.npz").fix
    assert f"--for {STATIC} --dim N=44 -o" in fix


def test_a_file_that_tract_loads_only_after_an_import_is_not_ok(tmp_path):
    tract = pytest.importorskip("tract")
    result = result_of(tmp_path, "g (float[?, ?] x) => (float[?, ?] y) { y = Tanh (x) }", "tract")
    with pytest.raises(tract.TractError):
        tract.onnx().load(tmp_path / "m.onnx").into_model().into_runnable()
    assert result.status == "unsupported"
    assert "--for tract -o" in result.fix


def test_a_sum_of_sizes_under_another_name_needs_no_pin_on_tract(tmp_path):
    pytest.importorskip("tract")
    path = save(parse(STEP), tmp_path / "m.onnx")
    result = Zoo().export(path, tmp_path / "out", backend="tract")
    assert (result.passes, result.notes) == (("unname-derived-dims",), ())


@pytest.mark.parametrize(("scale", "is_fixed"), [("attention_mask", True), ("ones", False)])
def test_a_pinned_length_is_a_fix_only_if_the_task_gives_the_same_answers(
    tmp_path, scale, is_fixed
):
    """Padding changes the answer of a graph that does not mask it."""
    text = f"""g (int64[batch, N] input_ids, int64[batch, N] attention_mask)
        => (float[batch, 2] logits)
        <int64 one = {{1}}, int64[1] axis = {{1}}, float limit = {{127}}> {{
        ones = Max (attention_mask, one)  weights = Cast <to = 1> ({scale})
        count = ReduceSum (weights, axis)  over = Sub (count, limit)  long = Tanh (over)
        short = Neg (long)  logits = Concat <axis = 1> (short, long) }}"""
    write_bert_tokenizer(folder := tmp_path / "source")
    save(parse(text), folder / "model.onnx")
    Zoo().import_model(folder, name="m", task="text-classification")
    result = Zoo().coverage(["m"], backends=[STATIC]).models[0].results[STATIC]
    assert "--dim N=128" in result.fix if is_fixed else "other answers" in result.detail
