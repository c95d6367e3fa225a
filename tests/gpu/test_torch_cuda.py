"""CUDA graphs and pinned results, which only a real GPU has."""

import numpy as np
import pytest

from support.fused import assert_close, feed_for, with_weights
from support.graphs import run, save

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no CUDA device")

LAYER = """g (float[B, 4, S, 64] x, bool[B, 1, 1, S] seen) => (y)
    <float zero = {0}, float low = {-3.4028234e38}, float root = {8}> {
        mask = Where (seen, zero, low)
        k = Transpose <perm = [0, 1, 3, 2]> (x)
        product = MatMul (x, k)
        scaled = Div (product, root)
        scores = Add (scaled, mask)
        shares = Softmax (scores)
        mixed = MatMul (shares, x)
        y = MatMul (mixed, w)
    }"""


def test_replays_of_several_shapes_and_sessions_are_right_and_leave_old_results(tmp_path):
    from zoo_plugins.backends.torch_runtime.backend import CudaBackend

    model = with_weights(LAYER, w=(64, 512))
    path = save(model, tmp_path / "model.onnx")
    sessions, kept = [CudaBackend().load(path) for _ in range(2)], []
    for turn in range(6):
        for length in (1, 37, 128):
            feed = feed_for(model, S=length)
            feed["x"] *= np.float32(1 + turn / 10)
            feed["seen"][0] = False
            kept += [(session.run(feed), run(model, feed)) for session in sessions]
        if turn == 3:
            sessions.pop(0).close()
            torch.cuda.empty_cache()
    assert sessions[0].replays == 12
    assert sessions[0].device_memory() >= 64 * 512 * 4
    for actual, expected in kept:
        assert_close(actual, expected, 1e-4)
