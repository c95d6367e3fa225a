"""Calls that a plain trace gets wrong, traced at one input and run at another."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("transformers")

from zoo_importers._torch.tracer import export  # noqa: E402
from zoo_importers.transformers.rewriting import Rewriter  # noqa: E402


def padded_to_blocks(x):
    padding = -x.shape[0] % 4
    x = torch.nn.functional.pad(x, (0, 0, 0, padding)).flip(0)
    return x[:-padding] if padding > 0 else x


def masked_rows_replaced(x):
    x = x.clone()
    x[x[:, 0] < 0] = torch.arange(6.0)
    return x


def unflattened(x):
    y = x.unflatten(-1, (2, 3)).mean(-2)
    return y.reshape(y.shape[0], 1, -1)


def written_through_a_view(x):
    y = torch.zeros_like(x)
    y[..., :2].copy_(x[..., 4:])
    return y


@pytest.mark.parametrize(
    "function", [padded_to_blocks, masked_rows_replaced, unflattened, written_through_a_view]
)
def test_a_rewritten_call_holds_at_other_sizes_and_values(function, tmp_path):
    class Rewritten(torch.nn.Module):
        def forward(self, x):
            with Rewriter():
                return function(x)

    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "rows"}}}
    model = export(Rewritten(), [torch.ones(5, 6)], tmp_path, **names)
    x = torch.randn(8, 6, generator=torch.Generator().manual_seed(0))
    session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString())
    np.testing.assert_allclose(session.run(None, {"x": x.numpy()})[0], function(x), atol=1e-6)
