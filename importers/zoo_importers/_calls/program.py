"""A loaded module, from any source: its signature, its graph and its reference."""

import io
from collections.abc import Sequence
from typing import Protocol

import numpy as np
import onnx_ir as ir
import torch

from zoo.plugin import (
    Conversion,
    DimRange,
    Graph,
    Session,
    TensorInfo,
    ValueRange,
    ZooError,
    note,
    progress,
)
from zoo_importers._calls.examples import declared_slot, unnamed
from zoo_importers._calls.failures import reported
from zoo_importers._calls.finishing import finish
from zoo_importers._calls.original import OriginalSession, to_numpy
from zoo_importers._calls.runner import Example, Runner
from zoo_importers._calls.signature import Signature, find_signature
from zoo_importers._calls.trees import Slot
from zoo_importers._usage.config import Config
from zoo_importers._usage.value_ranges import value_ranges

_INITIAL_STATE = "initial_state.npz"


class Source(Protocol):
    runner: Runner
    random_operator: str | None
    dims: dict[str, DimRange]
    """The ranges that the source itself has, once `example` has named them."""
    is_exact: bool
    """Whether the graph is sure to hold at every size in those ranges."""
    values: dict[str, ValueRange]
    """For number inputs, the values that `example` found the module to take."""

    def example(self, declared: dict[str, Slot]) -> Example: ...

    def export(self, signature: Signature) -> ir.Model: ...


class Program:
    def __init__(self, source: Source, file: str, inputs: Sequence[TensorInfo]) -> None:
        self._source, self._file, self._declared = source, file, inputs
        declared = {info.name: declared_slot(info) for info in inputs}
        progress(f"trying inputs on {file}")
        with reported(f"{file} fails when it is called", "check the shapes given with --input"):
            example = self._source.example(declared)
            self._signature = find_signature(self._source.runner, example, file)

    def convert(self) -> Conversion:
        signature, state = self._signature, self._signature.state
        progress(f"exporting {self._file}")
        with reported(
            f"{self._file} cannot be written as ONNX",
            "write that part with other operators, or import the model in another form: "
            "`torch.jit.trace` and `torch.export` convert differently",
        ):
            model = finish(self._source.export(signature), signature)
        # The host takes the name from a dimension that was declared as `?`.
        nameless = {
            unnamed(info.name, axis)
            for info in self._declared
            for axis, dim in enumerate(info.shape or ())
            if dim is None
        }
        settled = nameless | set(self._source.dims if self._source.is_exact else ())
        sizes = signature.example.sizes
        graph = Graph(
            model=model,
            dims=self._source.dims | dict.fromkeys(state.sizes, DimRange(0)),
            values=self._value_ranges(model),
            traced_at={dim: size for dim, size in sizes.items() if dim not in settled},
        )
        return Conversion(graphs={"model": graph}, assets=self._state_assets())

    def original(self) -> Session:
        if operator := self._source.random_operator:
            raise ZooError(
                f"{self._file} draws random numbers ({operator}), so no two runs agree",
                "let `forward` take the noise as an argument, and save the model again",
            )
        return OriginalSession(self._source.runner, self._signature)

    def _value_ranges(self, model: ir.Model) -> dict[str, ValueRange]:
        ranges = value_ranges(model, Config())
        for slot in self._signature.inputs:
            # torch's own masks are true where a token is left out.
            if slot.dtype == torch.bool and "padding_mask" in slot.name:
                ranges[slot.name] = ValueRange(0, 0, padding=1)
        switches = {slot.name for slot in self._signature.inputs if slot.dtype == torch.bool}
        for name, value in self._signature.example.fills.items():
            if name not in switches:
                ranges.setdefault(name, ValueRange(value, value))
        return ranges | self._signature.state.values | self._source.values

    def _state_assets(self) -> dict[str, bytes]:
        initial = self._signature.state.initial
        if not initial:
            return {}
        is_zero = not any(tensor.any() for tensor in initial.values())
        growing = ", ".join(self._signature.state.sizes)
        note(
            f"the module's state is now explicit: {', '.join(initial)}. Start from "
            f"{'zeros' if is_zero else f'the values in assets/{_INITIAL_STATE}'}, and feed each "
            "next_state output to its state input on the next call"
            + (f". {_INITIAL_STATE} has the first size of {growing}" if growing else "")
        )
        np.savez(
            saved := io.BytesIO(), **{name: to_numpy(value) for name, value in initial.items()}
        )
        return {_INITIAL_STATE: saved.getvalue()}
