import shutil
import sys

import numpy as np
import pytest
from onnx import numpy_helper

from support.command_line import install_plugin
from support.graphs import parse, save
from support.rounding import SOURCE
from zoo import Zoo


@pytest.fixture(scope="module", autouse=True)
def rounding_plugin(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", install_plugin(site, "rounding", SOURCE)["PYTHONPATH"])
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        patch.setattr(sys, "path", [str(site), *sys.path])
        yield


@pytest.fixture(scope="session")
def mlp(tmp_path_factory):
    model = parse("""g (float[batch, 64] x) => (float[batch, 96] y) {
        [first] h = MatMul (x, a)  r = Relu (h)  y = MatMul (r, b) }""")
    random = np.random.default_rng(0)
    for name, shape in (("a", (64, 128)), ("b", (128, 96))):
        weight = random.normal(0, 0.2, shape).astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weight, name))
    return save(model, tmp_path_factory.mktemp("source") / "mlp.onnx")


@pytest.fixture(scope="session")
def rows(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "rows.npz"
    np.savez(path, x=np.random.default_rng(5).uniform(-1, 1, (50, 64)).astype(np.float32))
    return path


@pytest.fixture(scope="session")
def filled_store(mlp, rows, tmp_path_factory):
    home = tmp_path_factory.mktemp("filled")
    Zoo(home=home).import_model(mlp, dtype="int8", data=rows)
    return home


@pytest.fixture
def zoo(filled_store, own_store):
    """Has mlp and mlp:int8."""
    shutil.copytree(filled_store, own_store, dirs_exist_ok=True)
    return Zoo()
