"""The short way from an exported program to ONNX, against torch itself."""

import numpy as np
import onnx_ir as ir
import onnxruntime
import pytest

torch = pytest.importorskip("torch")

from zoo_importers._torch.exporting import exported  # noqa: E402
from zoo_importers._torch.routes import ExportError  # noqa: E402


class Lines(torch.nn.Module):
    def __init__(self, code):
        super().__init__()
        self.code = code

    def forward(self, *tensors):
        names = {"torch": torch, "self": self, "x": tensors[0], "y": tensors[0] * 2}
        exec(self.code, names)
        return (names["y"],)


def export(module):
    return exported(module, {"x": torch.randn(5, 4)}, {"x": ("rows", 4)}, ["y"])


@pytest.mark.parametrize(
    "code",
    [
        "y += x; y.relu_()",
        "row = y[0]; y += 1; y = y + row",
        "turned = y.T; turned += 1",
        "left, right = y.split(2, 1); left *= 3; y = y + 1",
        "same = y.to(torch.float32); same += 1",
        "other = y.to(torch.float32, copy=True); other += 1; y = y * other",
        "kept = torch.nn.functional.dropout(y, training=False); kept += 1",
        "y = (x > 0) & (x < 1) | (x < -1); y = y.to(torch.int32) * 0.5 + x.shape[0]",
        "y = y.argsort(0).type_as(x).detach()",
    ],
)
def test_what_is_written_and_cast_comes_out_as_in_torch(code):
    module, x = Lines(code), torch.randn(7, 4, generator=torch.Generator().manual_seed(0))
    session = onnxruntime.InferenceSession(ir.to_proto(export(module)[0]).SerializeToString())
    np.testing.assert_allclose(session.run(["y"], {"x": x.numpy()})[0], module(x)[0], rtol=1e-6)


@pytest.mark.parametrize(
    ("condition", "edges"),
    [("x.shape[0] > 5000", {5000}), ("x.shape[0] // 3 > 99", {299})],
)
def test_the_sizes_at_which_the_code_turns_are_found(condition, edges):
    assert export(Lines(f"y = -y if {condition} else y"))[1]["rows"] == edges


def test_a_graph_for_scattered_sizes_is_given_up():
    with pytest.raises(ExportError, match="what rows is a multiple of"):
        export(Lines("y = -y if x.shape[0] % 4 else y"))


def test_a_failed_export_leaves_nothing_in_the_module():
    module = Lines("self.kept = y; int(x.shape[0]); y = y + 1")
    with pytest.raises(ExportError, match="fixes rows at 5"):
        export(module)
    assert not {"kept", "forward"} & vars(module).keys()
