"""Writing ONNX nodes as expressions: `op.Add(x, op.constant(1.0))`."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx_ir as ir
from onnx_ir.tape import Tape


class Builder:
    """Records nodes on a tape, and names each after the scope that it was made in.

    onnxscript has a richer builder, but importing it costs more than a whole conversion.
    """

    def __init__(self, scope: str = "") -> None:
        self.tape = Tape()
        self._scopes = [scope] if scope else []
        self._included: list[ir.Node] = []
        self._uses: Counter[str] = Counter()

    def __getattr__(self, op_type: str) -> Callable[..., ir.Value]:
        """A standard operator with one output. Keyword arguments are its attributes."""
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return partial(self._single, op_type)

    def node(
        self, op_type: str, *inputs: ir.Value | None, outputs: int = 1, **attributes: Any
    ) -> Sequence[ir.Value]:
        name = self.unique_name(op_type)
        given = {key: value for key, value in attributes.items() if value is not None}
        values = self.tape.op_multi_out(op_type, inputs, given, num_outputs=outputs, name=name)
        for index, value in enumerate(values):
            value.name = f"{name}:{index}"
        return values

    def constant(self, value: npt.ArrayLike, dtype: ir.DataType | None = None) -> ir.Value:
        """A Constant node. Without `dtype`, floats are float32 and integers int64."""
        array = np.asarray(value, dtype.numpy() if dtype is not None else None)
        if dtype is None and array.dtype == np.float64:
            array = array.astype(np.float32)
        return self._single("Constant", value=ir.tensor(array))

    def include(self, nodes: Sequence[ir.Node]) -> None:
        """Record nodes that were made elsewhere, and belong to no graph."""
        self._included += nodes

    @property
    def nodes(self) -> list[ir.Node]:
        """The included nodes, then those that were built here."""
        return [*self._included, *self.tape.nodes]

    @contextmanager
    def scope(self, name: str) -> Iterator[None]:
        self._scopes.append(name)
        try:
            yield
        finally:
            self._scopes.pop()

    def unique_name(self, stem: str) -> str:
        name = "/".join([*self._scopes, stem])
        self._uses[name] += 1
        return name if self._uses[name] == 1 else f"{name}_{self._uses[name]}"

    def _single(self, op_type: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self.node(op_type, *inputs, **attributes)[0]
