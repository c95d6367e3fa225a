"""Core ML models taken through the importer, in this process."""

import numpy as np
import onnx
import onnx_ir as ir

from support.checkpoint_imports import request_for, run
from support.saved_programs import ct, save_program
from zoo_importers.coreml.importer import CoreMlImporter


def inspect(folder, **fields):
    return CoreMlImporter().inspect(request_for(folder, **fields))


def convert(folder, **fields):
    return CoreMlImporter().convert(request_for(folder, **fields), inspect(folder, **fields))


def computed(folder, build, arrays, **options):
    """What onnxruntime makes of the program that `build` writes."""
    options.setdefault("compute_precision", ct.precision.FLOAT32)
    conversion = convert(save_program(folder, build, arrays, **options))
    onnx.checker.check_model(ir.to_proto(conversion.graphs["model"].model), full_check=True)
    return list(run(conversion, arrays).values())


def assert_close(actual, expected, tolerance=2e-5):
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for got, wanted in zip(actual, map(np.asarray, expected), strict=True):
        assert got.shape == wanted.shape
        np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)
