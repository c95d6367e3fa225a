"""Checking files that no backend loads, by their exporter's own means. Runs in a worker."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs

from zoo._accuracy.similarity import flaw_of
from zoo._contract.specs import BackendSpec, ExporterSpec
from zoo._errors import VerificationError
from zoo._events import progress
from zoo._host.targets import Choice
from zoo._model import GraphInfo, TensorInfo
from zoo._running.loading import Runtime
from zoo._verification.case_files import add_case, case_inputs, case_outputs, complete_case
from zoo._verification.case_index import read_index
from zoo._verification.checking import compare_case

Signature = Mapping[str, TensorInfo]


def evaluate(
    exporter: Choice[ExporterSpec], graphs: Sequence[GraphInfo], cases: Path
) -> str | None:
    """Gives what checked the files. `cases` then has their names and types."""
    plugin = exporter.create()
    if not hasattr(plugin, "evaluate"):
        return None
    name, fitted = str(exporter), cases.with_name("fitted-cases")
    for graph in graphs:
        session, signature = plugin.evaluate(Path(graph.path)), _signature(plugin, graph)
        name, precision = getattr(session, "name", name), getattr(session, "precision", None)
        own = [case for case in read_index(cases) if case.graph == graph.name]
        for number, case in enumerate(own, 1):
            progress(f"checking the export on case {number} of {len(own)}")
            inputs = fitted_to(case_inputs(cases, case), signature)
            expected = fitted_to(case_outputs(cases, case), signature)
            outputs = session.run(inputs)
            is_coarse = precision not in (None, "float32")
            judged = structs.replace(case, precision=precision) if is_coarse else case
            if case.approximation is None:
                difference = compare_case(judged, expected, outputs, own).difference
            else:
                difference = flaw_of(expected, outputs, case.approximation.floor)
            if difference:
                raise VerificationError(
                    f"the export differs from the model: {difference}",
                    "nothing was written" + "; a higher precision may pass" * is_coarse,
                )
            # Rounded weights give results of their own, which are the ones to expect of the files.
            kept = {key: outputs[key] for key in expected} if is_coarse else expected
            add_case(
                fitted,
                graph,
                inputs,
                kept,
                origin=case.origin,
                reference=case.reference,
                approximation=case.approximation,
            )
    shutil.rmtree(cases)
    fitted.rename(cases)
    return name


def own_results(backend: Choice[BackendSpec], graphs: Sequence[GraphInfo], cases: Path) -> None:
    """Put what the graphs give in place of what the cases expect."""
    runtime = Runtime(backend)
    for graph in graphs:
        with runtime.load(Path(graph.path)) as loaded:
            for case in read_index(cases):
                if case.graph == graph.name:
                    outputs = loaded.run(case_inputs(cases, case))
                    own = {name: outputs[name] for name in case.outputs}
                    complete_case(cases, case, own, runtime.label)


def as_written(exporter: Choice[ExporterSpec], graph: GraphInfo) -> GraphInfo:
    """The graph with the inputs and outputs that its file has."""
    signature = _signature(exporter.create(), graph)
    if signature is None:
        return graph

    def written(info: TensorInfo) -> TensorInfo:
        own = signature[info.name]
        if own.shape is None or info.shape is None or len(own.shape) != len(info.shape):
            return structs.replace(own, shape=own.shape or info.shape)
        pairs = zip(own.shape, info.shape, strict=True)
        return structs.replace(own, shape=tuple(size or name for size, name in pairs))

    return structs.replace(
        graph,
        inputs=tuple(written(info) for info in graph.inputs if info.name in signature),
        outputs=tuple(written(info) for info in graph.outputs if info.name in signature),
        dims={dim: size for dim, size in graph.dims.items() if size.low != size.high},
    )


def _signature(plugin: Any, graph: GraphInfo) -> Signature | None:
    return plugin.signature(Path(graph.path)) if hasattr(plugin, "signature") else None


def fitted_to(values: Mapping[str, Any], signature: Signature | None) -> dict[str, Any]:
    if signature is None:
        return dict(values)
    return {
        info.name: np.array(values[name], info.dtype, ndmin=len(info.shape or ()))
        for name, info in signature.items()
        if name in values
    }
