"""ML Programs that are saved exactly as they were built, for the evaluator to read."""

import contextlib
import io

import numpy as np

from zoo_coreml.library import coremltools

ct = coremltools()
mb = ct.converters.mil.Builder
mil = ct.converters.mil.mil


def save_program(folder, build, arrays, *, target=ct.target.iOS18, shapes=None, **options):
    """Save what `build` makes of variables like `arrays`. Outputs are y0, y1, ..."""
    placeholders = {
        name: mb.placeholder(
            (shapes or {}).get(name, array.shape), mil.types.numpy_type_to_builtin_type(array.dtype)
        )
        for name, array in arrays.items()
    }
    with mil.Function(placeholders, opset_version=target) as function:
        results = build(**function.inputs)
        results = results if isinstance(results, list | tuple) else [results]
        function.set_outputs([mb.identity(x=y, name=f"y{i}") for i, y in enumerate(results)])
    program = mil.Program()
    program.add_function("main", function)
    program.skip_all_passes = True
    with contextlib.redirect_stderr(io.StringIO()):
        model = ct.convert(
            program,
            minimum_deployment_target=target,
            pass_pipeline=ct.PassPipeline.EMPTY,
            skip_model_load=True,
            **options,
        )
    model.save(str(package := folder / "model.mlpackage"))
    return package


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)
