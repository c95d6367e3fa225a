"""Reading an ONNX graph as the host does."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import onnx
    import onnx_ir as ir


def load_graph(source: Path | onnx.ModelProto) -> ir.Model:
    """Like `onnx_ir.load`, and it also holds map types. External weights stay on disk."""
    import onnx_ir as ir

    from zoo._graph.ir_gaps import fill_ir_gaps

    fill_ir_gaps()
    if isinstance(source, Path):
        return ir.load(source, format="protobuf")
    return ir.serde.deserialize_model(source)
