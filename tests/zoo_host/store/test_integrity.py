"""A store that a backup has filled with hard links."""

import errno
import os
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

from support.graphs import parse, save
from zoo import Zoo, ZooError

WEIGHTS = np.random.default_rng(0).normal(size=(64, 64)).astype(np.float32)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    model = parse("g (float[n, 64] x) => (float[n, 64] y) { y = MatMul (x, w) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(WEIGHTS, "w"))
    home = tmp_path_factory.mktemp("store")
    Zoo(home=home).import_model(save(model, tmp_path_factory.mktemp("source") / "net.onnx"))
    return home


@pytest.fixture
def weights(original, own_store, tmp_path):
    shutil.copytree(original, own_store, dirs_exist_ok=True)
    shutil.copytree(own_store, tmp_path / "backup", copy_function=os.link)
    return Path(Zoo().model("net").path, "model.onnx.data")


def test_a_variant_is_made_from_weights_with_hard_links(weights):
    assert Zoo().import_model("net", dtype="float16").verification.accuracy.cosine > 0.999
    assert weights.read_bytes() == WEIGHTS.tobytes()


def test_weights_that_were_changed_through_a_link_are_refused(weights, tmp_path):
    (linked,) = (tmp_path / "backup").rglob(weights.name)
    linked.write_bytes((-WEIGHTS).tobytes())
    with pytest.raises(ZooError, match="has changed"):
        Zoo().session("net")


def test_a_store_that_cannot_be_written_still_runs(weights, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(shutil, "copy2", refuse)
    with pytest.warns(UserWarning, match="hard links"), Zoo().session("net") as session:
        np.testing.assert_allclose(session.run({"x": np.eye(64, dtype=np.float32)})["y"], WEIGHTS)
