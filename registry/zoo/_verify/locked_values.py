"""The short inputs and sampled outputs that zoo.lock keeps. Runs in a worker."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.errors import ZooError
from zoo._catalog.lock import MAX_INPUT_ELEMENTS, LockedCase, LockedInput, LockedValues
from zoo._plugins.choice import choose
from zoo._runtime.backend import Runtime, cause_of
from zoo._types.backends import Session
from zoo._types.model import DEFAULT_BACKEND, REFERENCE_BACKEND, GraphInfo, ValueRange
from zoo._types.specs import BackendSpec
from zoo._verify.inputs import drawn_inputs, value_range
from zoo._verify.tolerance import Array, compare_sample, golden_fractions, sample_of

_MAX_LITERAL = 512


def evaluator_values(graphs: Sequence[GraphInfo]) -> LockedValues:
    """For a source that is ONNX already. They are kept only if the default backend agrees."""
    evaluator, default = (
        Runtime(choose(BackendSpec, name)) for name in (REFERENCE_BACKEND, DEFAULT_BACKEND)
    )
    cases = []
    for graph in graphs:
        with evaluator.load(Path(graph.path)) as loaded:
            own = list(locked_cases(graph, loaded))
        with default.load(Path(graph.path)) as loaded:
            for case in own:
                outputs = loaded.run(locked_inputs(case))
                for name, sample in case.outputs.items():
                    if difference := compare_sample(name, sample, outputs[name]).difference:
                        raise ZooError(f"{default.label} and the evaluator disagree: {difference}")
        cases += own
    return LockedValues(reference=evaluator.as_reference, cases=tuple(cases))


def locked_cases(graph: GraphInfo, session: Session) -> Iterator[LockedCase]:
    """Run the reference on inputs that the lock can hold, and sample what it computes."""
    refusals, seen = [], []
    for drawn in drawn_inputs(graph, {}):
        if not all(isinstance(value, np.ndarray) for value in drawn.values()):
            raise ZooError("the lock holds tensors only, and an input is a sequence")
        inputs = {
            info.name: _written(info.dtype, drawn[info.name], value_range(graph, info))
            for info in graph.inputs
        }
        if inputs in seen:
            continue
        seen.append(inputs)
        try:
            outputs = session.run({name: _tensor(locked) for name, locked in inputs.items()})
        except Exception as error:
            refusals.append(cause_of(error))
            continue
        tensors = [info.name for info in graph.outputs if "(" not in info.dtype]
        # The last layer's cache rests on all the others, which would only swell the lock.
        earlier_layers = [name for name in tensors if name.startswith("present.")][:-2]
        tensors = [name for name in tensors if name not in earlier_layers]
        samples = {name: sample_of(outputs[name]) for name in tensors}
        if any(set(sample.values) - {"nan"} for sample in samples.values()):
            yield LockedCase(graph=graph.name, inputs=inputs, outputs=samples)
        else:
            refusals.append("no output is a tensor of numbers")
    if len(refusals) == len(seen):
        raise ZooError(refusals[0])


def locked_inputs(case: LockedCase) -> dict[str, Any]:
    try:
        for sample in case.outputs.values():
            inside = all(0 <= index < math.prod(sample.shape) for index in sample.indices)
            if not inside or len(sample.values) != len(sample.indices):
                raise ValueError("a sample's indices do not fit its values and shape")
        if sum(math.prod(locked.shape) for locked in case.inputs.values()) > MAX_INPUT_ELEMENTS:
            raise ValueError(f"a case's inputs have more than {MAX_INPUT_ELEMENTS:,} elements")
        return {name: _tensor(locked) for name, locked in case.inputs.items()}
    except (ValueError, TypeError, OverflowError, MemoryError) as error:
        raise ZooError(
            f"the values in zoo.lock are damaged: {error}",
            "restore the file, or delete that entry from it and run `zoo lock`",
        ) from error


def _written(dtype: str, drawn: Array, valid: ValueRange) -> LockedInput:
    if drawn.size > _MAX_LITERAL and dtype != "string":
        return LockedInput(dtype=dtype, shape=drawn.shape, low=valid.low, high=valid.high)
    values = drawn.astype(np.float64).round(3) if "float" in dtype else drawn
    return LockedInput(dtype=dtype, shape=drawn.shape, values=tuple(values.ravel().tolist()))


def _tensor(locked: LockedInput) -> Array:
    dtype = object if locked.dtype == "string" else np.dtype(locked.dtype)
    if locked.values is not None:
        return np.array(locked.values, dtype).reshape(locked.shape)
    fractions = golden_fractions(math.prod(locked.shape)).reshape(locked.shape)
    if "float" in locked.dtype:
        return (locked.low + (locked.high - locked.low) * fractions).astype(dtype)
    whole: Array = np.floor(locked.low + (locked.high - locked.low + 1) * fractions)
    return whole.astype(dtype)
