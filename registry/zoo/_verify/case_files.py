"""Cases as ONNX's `test_data_set_N/` folders, which hold every type."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from msgspec import structs
from onnx import numpy_helper

from zoo._base.errors import ZooError
from zoo._base.npz import write_npz
from zoo._base.scratch import copy_folder
from zoo._catalog.lock import Sample
from zoo._store.cases import (
    Approximation,
    CaseInfo,
    InputsFrom,
    Origin,
    ValueKind,
    read_index,
    write_index,
)
from zoo._types.model import Accuracy, GraphInfo
from zoo._verify.bundle_files import UNPROVEN, proven_comment

Values = Mapping[str, Any]

_UNSTORED = CaseInfo(graph="", folder="", origin="backend", reference=None, inputs={}, outputs={})


@dataclass(frozen=True)
class Case:
    inputs: Values
    expected: Values
    info: CaseInfo = _UNSTORED
    is_repeat: bool = False

    @classmethod
    def read(cls, folder: Path, info: CaseInfo, *, is_repeat: bool = False) -> Self:
        return cls(case_inputs(folder, info), case_outputs(folder, info), info, is_repeat)

    @property
    def where(self) -> str:
        arrays = ((k, v) for k, v in self.inputs.items() if isinstance(v, np.ndarray))
        sizes = [f"{dim}={size}" for dim, size in self.info.dims.items()]
        sizes = sizes or [f"{name}{list(array.shape)}" for name, array in arrays][:3]
        return f"at {', '.join(sizes) or self.info.folder}" + " on a second call" * self.is_repeat


def add_case(
    folder: Path,
    graph: GraphInfo,
    inputs: Values,
    outputs: Values,
    *,
    origin: Origin,
    reference: str | None,
    inputs_from: InputsFrom = "made-up",
    samples: Mapping[str, Sample] | None = None,
    computed_by: str | None = None,
    transient: bool = False,
    approximation: Approximation | None = None,
    extreme: bool = False,
    doubted: bool = False,
    fixed_noise: bool = False,
    made_up_bundle: bool = False,
) -> None:
    names = (f"{graph.name}/test_data_set_{number}" for number in itertools.count())
    name = next(name for name in names if not (folder / name).exists())
    (folder / name).mkdir(parents=True)
    case = CaseInfo(
        graph=graph.name,
        folder=name,
        origin=origin,
        reference=reference,
        inputs_from=inputs_from,
        inputs=_write_values(folder / name, "input", inputs),
        outputs=_write_values(folder / name, "output", outputs),
        samples=dict(samples or {}),
        computed_by=computed_by,
        dims=dim_sizes(graph, inputs),
        transient=transient,
        approximation=approximation,
        extreme=extreme,
        doubted=doubted,
        fixed_noise=fixed_noise,
        made_up_bundle=made_up_bundle,
    )
    write_index(folder, [*read_index(folder), case])


def complete_case(folder: Path, case: CaseInfo, outputs: Values, computed_by: str) -> None:
    """Give a case that has only samples the whole outputs of a backend that matched them."""
    kinds = _write_values(folder / case.folder, "output", outputs)
    samples = {name: sample for name, sample in case.samples.items() if name in outputs}
    whole = structs.replace(case, outputs=kinds, samples=samples, computed_by=computed_by)
    write_index(folder, [whole if other == case else other for other in read_index(folder)])


def case_inputs(folder: Path, case: CaseInfo) -> dict[str, Any]:
    return _read_values(folder / case.folder, "input", case.inputs)


def case_outputs(folder: Path, case: CaseInfo) -> dict[str, Any]:
    return _read_values(folder / case.folder, "output", case.outputs)


def dim_sizes(graph: GraphInfo, inputs: Values) -> dict[str, int]:
    return {
        dim: size
        for info in graph.inputs
        if isinstance(inputs.get(info.name), np.ndarray)
        for dim, size in zip(info.shape or (), inputs[info.name].shape, strict=False)
        if isinstance(dim, str)
    }


def read_value(path: Path, kind: ValueKind) -> tuple[str, Any]:
    """The name that a .pb file gives its value, and the value."""
    try:
        if kind == "sequence":
            sequence = onnx.SequenceProto.FromString(path.read_bytes())
            _check_embedded(sequence)
            return sequence.name, _unwrapped(numpy_helper.to_list(sequence))
        if kind == "map":
            mapping = onnx.MapProto.FromString(path.read_bytes())
            _check_embedded(mapping)
            return mapping.name, _unwrapped(numpy_helper.to_dict(mapping))
        if kind == "absent":
            return "", None
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        _check_embedded(tensor)
        return tensor.name, numpy_helper.to_array(tensor)
    except (DecodeError, ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise ZooError(
            f"{path} is no ONNX {kind}: {error}", "the file may be cut short: copy it again"
        ) from error


def _check_embedded(message: Message) -> None:
    """onnx would look for external data in the working directory."""
    if isinstance(message, onnx.TensorProto):
        if message.data_location == onnx.TensorProto.EXTERNAL:
            raise ValueError("it keeps its data in another file")
        return
    for _, value in message.ListFields():
        for item in value if isinstance(value, Sequence) else [value]:
            if isinstance(item, Message):
                _check_embedded(item)


def _unwrapped(value: Any) -> Any:
    """Runtimes take and give a map's values as Python scalars."""
    if isinstance(value, list):
        return [_unwrapped(item) for item in value]
    if isinstance(value, dict):
        return {
            key.decode() if isinstance(key, bytes) else key: np.asarray(item).item()
            for key, item in value.items()
        }
    return value


def _wrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_wrapped(item) for item in value]
    if isinstance(value, Mapping):
        return {
            key.encode() if isinstance(key, str) else np.int64(key): np.asarray(item)
            for key, item in value.items()
        }
    return np.asarray(value)


def _read_values(folder: Path, stem: str, kinds: Mapping[str, ValueKind]) -> dict[str, Any]:
    return {
        name: read_value(folder / f"{stem}_{number}.pb", kind)[1]
        for number, (name, kind) in enumerate(kinds.items())
    }


def _write_values(folder: Path, stem: str, values: Values) -> dict[str, ValueKind]:
    kinds: dict[str, ValueKind] = {}
    proto: Any
    for number, (name, value) in enumerate(values.items()):
        if value is None:
            kinds[name], proto = "absent", onnx.OptionalProto(name=name)
        elif isinstance(value, list | tuple):
            kinds[name], proto = "sequence", numpy_helper.from_list(_wrapped(value), name)
        elif isinstance(value, Mapping):
            kinds[name], proto = "map", numpy_helper.from_dict(_wrapped(value), name)
        else:
            kinds[name], proto = "tensor", numpy_helper.from_array(_wrapped(value), name)
        (folder / f"{stem}_{number}.pb").write_bytes(proto.SerializeToString())
    return kinds


def write_case(
    path: Path, cases: Path, case: CaseInfo, *, proven: bool, figures: Accuracy | None = None
) -> None:
    inputs, outputs = case_inputs(cases, case), case_outputs(cases, case)
    tensors: dict[str, Any] = {k: v for k, v in outputs.items() if isinstance(v, np.ndarray)}
    if (tensors or not outputs) and all(isinstance(value, np.ndarray) for value in inputs.values()):
        comment = proven_comment(figures, made_up=not (case.is_real or case.is_the_users))
        write_npz(path, inputs | tensors, comment if proven else UNPROVEN)
    else:
        # An .npz cannot hold sequences and maps.
        copy_folder(cases / case.folder, path.with_name("test_data_set_0"))
