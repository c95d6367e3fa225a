"""Building the program of a graph, and saving it as an .mlpackage."""

import importlib
import json
import pkgutil
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from zoo.plugin import ExportRequest, Stamp, ZooError, load_graph, note
from zoo_coreml.library import coremltools
from zoo_plugins.exporters.coreml import features
from zoo_plugins.exporters.coreml.features import Size
from zoo_plugins.exporters.coreml.metadata import NAMES_KEY, write_outputs
from zoo_plugins.exporters.coreml.program import Program, Value, is_fixed, is_float, mil
from zoo_plugins.exporters.coreml.translation import has_converter, translate

# All that the program needs of coremltools' pipeline, which would take most of the time.
_PASSES = ("common::dead_code_elimination", "nn_backend::handle_unused_inputs")


def write_package(
    request: ExportRequest, path: Path, program: Program, target: str, *, fills_cache: bool = False
) -> Any:
    """Gives the package's `ModelDescription`.

    One whose past is always empty gives no cache, unless `fills_cache` says that another reads it.
    """
    ct = coremltools()
    model = _lowered(load_graph(request.graph))
    description = ct.proto.Model_pb2.ModelDescription()
    built = mil.Program()
    function = _function(model, request, program, ct.target[target], description, fills_cache)
    built.add_function("main", function)
    for name in _PASSES:
        mil.passes.pass_registry.PASS_REGISTRY[name](built)
    Stamp(request.task, tuple(request.labels)).write(description.metadata.userDefined)

    shutil.rmtree(path, ignore_errors=True)
    with tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True) as scratch:
        written, empty = Path(scratch, "written"), Path(scratch, "empty")
        written.mkdir()
        empty.mkdir()
        spec = importlib.import_module("coremltools.converters.mil.backend.mil.load").load(
            built,
            str(written),
            specification_version=int(ct.target[target]),
            model_description=description,
        )
        # Saving copies the weights' folder, so they move in afterwards.
        ct.utils.save_spec(spec, str(path), weights_dir=str(empty))
        for file in written.iterdir():
            file.rename(path / "Data" / "com.apple.CoreML" / "weights" / file.name)
    return description


def _lowered(model: ir.Model) -> ir.Model:
    """Functions, fused operators and newer ones are written out in those that have converters."""
    if all(map(has_converter, model.graph.all_nodes())):
        return model
    from zoo_plugins.passes import decompose, inline_functions, lowering

    inline_functions.InlineFunctions()(model)
    for spec in lowering.SPECS:
        pkgutil.resolve_name(spec.target)()(model)
    decompose.Decompose()(model)
    return model


def _function(
    model: ir.Model,
    request: ExportRequest,
    program: Program,
    target: Any,
    description: Any,
    fills_cache: bool,
) -> Any:
    given = [value for value in model.graph.inputs if not value.is_initializer()]
    types = {value: features.feature_type(value) for value in given}
    sizes = {value: features.input_sizes(value, request.dims) for value in given}
    empty = [value for value in given if any(size.high == 0 for size in sizes[value])]
    inputs = [value for value in given if value not in empty]
    outputs = _without_text(list(model.graph.outputs))
    if empty and not fills_cache:
        outputs = [value for value in outputs if not str(value.name).startswith("present")]
        note("it has no key-value cache: each call takes the whole text")
    if not inputs or not set(inputs).isdisjoint(outputs):
        raise ZooError(
            "an ML Program needs an input, and cannot give one back under its own name",
            "export it with --to onnx",
        )
    names = features.feature_names(str(value.name) for value in (*inputs, *outputs))
    if renamed := {name: feature for name, feature in names.items() if name != feature}:
        description.metadata.userDefined[NAMES_KEY] = json.dumps(renamed)
    write_outputs(outputs, description.metadata.userDefined)

    symbols = {size.dim: mil.get_new_symbol() for value in inputs for size in sizes[value]}
    placeholders = {}
    for value in inputs:
        name, axes = names[str(value.name)], sizes[value] or [Size(1, 1)]
        features.describe(description.input.add(), name, types[value], axes)
        shape = [size.low if size.low == size.high else symbols[size.dim] for size in axes]
        dtype = mil.types.fp32 if types[value] == "float32" else mil.types.int32
        placeholders[name] = mil.Builder.placeholder(shape=tuple(shape), dtype=dtype)

    with mil.Function(placeholders, opset_version=target) as function:
        values = {v: _entering(program, v, function.inputs[names[str(v.name)]]) for v in inputs}
        for value in empty:
            values[value] = np.zeros([size.low for size in sizes[value]], types[value])
        results = zip(outputs, translate(program, model, values, outputs), strict=True)
        function.set_outputs(
            [_leaving(program, result, names[str(v.name)], description) for v, result in results]
        )
    return function


def _without_text(outputs: list[ir.Value]) -> list[ir.Value]:
    """A classifier's scores can go out without the name of its best class."""
    texts = [value for value in outputs if value.dtype == ir.DataType.STRING]
    if len(texts) in (0, len(outputs)):
        return outputs
    names = ", ".join(str(value.name) for value in texts)
    note(f"it leaves out {names}: the package's outputs hold numbers, and no text")
    return [value for value in outputs if value not in texts]


def _entering(program: Program, value: ir.Value, variable: Value) -> Value:
    """Features have at least one axis, and no truth values."""
    if value.shape is not None and len(value.shape) == 0:
        variable = program.emit("squeeze", x=variable)
    return program.cast(variable, "bool") if value.dtype == ir.DataType.BOOL else variable


def _leaving(program: Program, result: Value, name: str, description: Any) -> Value:
    dtype = "float32" if is_float(result) else "int32"
    if not result.shape:
        result = program.emit("expand_dims", x=result, axes=[0])
    fixed = all(map(is_fixed, result.shape))
    sizes = [Size(int(size), int(size)) for size in result.shape] if fixed else []
    features.describe(description.output.add(), name, dtype, sizes)
    return program.named(result, dtype, name)
