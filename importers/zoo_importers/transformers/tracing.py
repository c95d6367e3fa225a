"""From one call of the model to a graph, with the shapes that the model was seen to give."""

from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch

from zoo.plugin import DimRange, Graph
from zoo_importers._torch.recording import record
from zoo_importers.transformers.calls import Call
from zoo_importers.transformers.experts import spell_out_experts
from zoo_importers.transformers.patches import patched_call
from zoo_importers.transformers.probing import Probed
from zoo_importers.transformers.signature import Signature
from zoo_importers.transformers.subject import Subject, unfit_weights
from zoo_importers.transformers.thresholds import SizeWatcher, thresholds


class _Positional(torch.nn.Module):  # type: ignore[misc]
    """A call as the exporters want it: a module from tensors to a tuple."""

    def __init__(self, subject: Subject, call: Call, probed: Probed) -> None:
        super().__init__()
        self.model = subject.model
        self.watcher = SizeWatcher(probed.signature.sizes_with({}))
        self._subject, self._call, self._probed = subject, call, probed

    def forward(self, *tensors: Any) -> tuple[Any, ...]:
        inputs = dict(zip(self._probed.signature.inputs, tensors, strict=True))
        with nullcontext() if torch.compiler.is_exporting() else self.watcher:
            outputs = patched_call(self._subject, self._call, inputs)
        return tuple(outputs[name] for name in self._probed.outputs)


def trace(subject: Subject, call: Call, probed: Probed, scratch: Path) -> Graph:
    signature, module = probed.signature, _Positional(subject, call, probed).eval()
    shapes = {name: spec.shape for name, spec in signature.inputs.items()}
    example, outputs = signature.example(), list(probed.outputs)
    recording = record(module, example, shapes, outputs, scratch, subject.routes)
    model = recording.model
    _check_nothing_invented(subject, list(model.graph.initializers))
    spell_out_experts(model)
    _declare_inputs(model.graph, signature)
    for value, shape in zip(model.graph.outputs, probed.outputs.values(), strict=True):
        value.shape = ir.Shape(shape)
    model.graph.name = subject.name

    sizes = signature.sizes_with({})
    found = thresholds(
        subject.model.config, sizes, {**module.watcher.found, **recording.thresholds}
    )
    named = {dim for spec in signature.inputs.values() for dim in spec.shape}
    if "total_sequence" in found and "total_sequence" not in named:
        found["past_sequence"] = found.pop("total_sequence")
    traced_at = {dim: size for dim, size in sizes.items() if dim in named}
    return Graph(
        model=model,
        dims={dim: signature.dims.get(dim, DimRange()) for dim in traced_at},
        values={name: spec.values for name, spec in signature.inputs.items()},
        thresholds=found,
        traced_at=traced_at,
        route=recording.route.value,
    )


def _declare_inputs(graph: ir.Graph, signature: Signature) -> None:
    """Keep an input that the trace never read, so that verification shows whether it matters."""
    read = {value.name: value for value in graph.inputs}
    graph.inputs.clear()
    for name, spec in signature.inputs.items():
        dtype = ir.DataType.FLOAT if spec.dtype.is_floating_point else ir.DataType.INT64
        graph.inputs.append(read[name] if name in read else ir.val(name, dtype, spec.shape))


def _check_nothing_invented(subject: Subject, initializers: Sequence[str]) -> None:
    """Made-up weights that only training uses, such as a mask embedding, do no harm."""
    state = subject.model.state_dict()
    names = (name.removeprefix("model.") for name in initializers)
    used = {state[name].data_ptr() for name in names if name in state}
    if invented := [n for n in subject.invented if n in state and state[n].data_ptr() in used]:
        raise unfit_weights(
            f"{subject.name} needs weights that the files lack, or have in another shape",
            invented,
            subject.survey,
            "import a checkpoint that is fine-tuned for the task, or use "
            "`--task feature-extraction`",
        )
