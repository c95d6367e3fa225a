"""A fix pins as little as it can, and never a size that was made up."""

import numpy as np
import pytest

from support.faulty_backends import install_faulty_backend
from support.graphs import parse, save
from zoo import Zoo

STATIC = "faulty:static=Tanh"
LINES = "g (float[rows, 3, N, width] x) => (float[rows, 3, N, width] y) { y = Tanh (x) }"
STEP = """g (float[b, s, 4] x, float[b, p, 4] past) => (float[b, 4, total] y)
    <float[b, total, 4] all> { all = Concat <axis = 1> (past, x)  y = Transpose <perm = [0, 2, 1]> (all) }"""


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
