"""Writes a stored graph as an ML Program, and has the saved package evaluated."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np

from zoo.plugin import ExportRequest, TensorInfo, UsageError, ZooError, note, progress
from zoo_coreml.library import coremltools
from zoo_plugins._exactness.guard import check_constants
from zoo_plugins._exactness.limits import INT32, Limits
from zoo_plugins.exporters.coreml.features import described
from zoo_plugins.exporters.coreml.metadata import graph_names
from zoo_plugins.exporters.coreml.package import write_package
from zoo_plugins.exporters.coreml.program import Program
from zoo_plugins.exporters.coreml.swift import swift_caller


class CoreMLExporter:
    def __init__(
        self,
        precision: Literal["float16", "float32"] = "float16",
        weights: Literal["float16", "float32", "int8"] | None = None,
        target: Literal["iOS15", "iOS16", "iOS17", "iOS18", "iOS26"] = "iOS16",
    ) -> None:
        if weights not in (None, "int8", precision):
            raise UsageError(
                f"a {precision} program cannot have {weights} weights",
                f"use coreml:precision={weights}",
            )
        if weights == "int8" and target == "iOS15":
            raise UsageError("iOS15 has no 8-bit weights", "use target=iOS16 or later")
        self._precision, self._weights, self._target = precision, weights or precision, target

    def export(self, request: ExportRequest) -> Path:
        path = request.folder / f"{request.name}.mlpackage"
        progress(f"writing {path.name}")
        request.folder.mkdir(parents=True, exist_ok=True)
        check_constants(request.graph, Limits(runtime="Core ML", integers=INT32))
        program = Program(self._precision, quantize=self._weights == "int8")
        description = write_package(request, path, program, self._target)
        path.with_suffix(".swift").write_text(swift_caller(request.name, description))
        return path

    def signature(self, path: Path) -> dict[str, TensorInfo]:
        note(
            f"it computes in {self._precision}, has {self._weights} weights "
            f"and needs {self._target} or later"
        )
        note("Apple's Core ML runtime has not run it")
        description = coremltools().utils.load_spec(str(path)).description
        own = graph_names(description.metadata.userDefined)
        return {
            own.get(feature.name, feature.name): TensorInfo(feature.name, *described(feature))
            for feature in (*description.input, *description.output)
        }

    def evaluate(self, path: Path) -> "_Evaluation":
        return _Evaluation(path, self._weights, half=self._precision == "float16")


class _Evaluation:
    """Gives the package's results in float32, once they are seen to stay finite in float16."""

    def __init__(self, path: Path, weights: str, *, half: bool) -> None:
        from zoo_coreml.evaluation import evaluate

        self._exact = evaluate(path)
        self._rounded = evaluate(path, half=True) if half else None
        self.name, self.precision = self._exact.name, weights

    def run(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        outputs: Mapping[str, Any] = self._exact.run(inputs)
        for name, value in (self._rounded.run(inputs) if self._rounded else {}).items():
            # Rounding may change how many elements NonZero finds.
            finite = np.isfinite(outputs[name])
            if (
                ~np.isfinite(value) & (finite if finite.shape == value.shape else finite.all())
            ).any():
                raise ZooError(
                    f"{name} does not stay finite in float16",
                    "export it with --to coreml:precision=float32",
                )
        return outputs
