"""Running the model without ONNX, to prove its import."""

import platform
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.plugin import Session, Unavailable
from zoo_coreml.evaluation import evaluate
from zoo_coreml.library import coremltools
from zoo_importers.coreml.features import Message, enum_name, kind_of
from zoo_importers.coreml.program.constants import operations_under
from zoo_importers.coreml.program.conversion import main_block
from zoo_importers.coreml.specs import type_of


def run_original(spec: Message, file: Path) -> Session:
    if sys.platform == "darwin" and _core_ml_can_vouch(spec):
        return _CoreMl(spec, file)
    if type_of(spec) == "mlProgram":
        return evaluate(file)
    raise Unavailable(
        f"a Core ML model of the type {type_of(spec)} runs only in Core ML itself, on a Mac",
        "give inputs and their right outputs with `--bundle io.npz`",
    )


def _core_ml_can_vouch(spec: Message) -> bool:
    """It takes only whole pixels, and its float16 is too coarse to judge a float32 graph."""
    features = (*spec.description.input, *spec.description.output)
    if any(kind_of(feature) != "multiArrayType" for feature in features):
        return False
    if type_of(spec) != "mlProgram":
        return type_of(spec).startswith("neuralNetwork")
    results = (each for op in operations_under(main_block(spec)) for each in op.outputs)
    return all(enum_name(each.type.tensorType, "dataType") != "FLOAT16" for each in results)


class _CoreMl:
    def __init__(self, spec: Message, file: Path) -> None:
        library, weights = coremltools(), file.parent / "weights"
        self.name = f"Core ML on macOS {platform.mac_ver()[0]}"
        self._model = library.models.MLModel(
            spec,
            weights_dir=str(weights) if type_of(spec) == "mlProgram" else None,
            compute_units=library.ComputeUnit.CPU_ONLY,
        )

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        try:
            outputs = self._model.predict(dict(inputs))
        except Exception as error:  # coremltools raises a bare Exception if it could not compile.
            raise Unavailable(f"Core ML cannot run the model: {error}") from error
        return {
            name: np.asarray(value, np.float32 if value.dtype.kind == "f" else None)
            for name, value in outputs.items()
        }
