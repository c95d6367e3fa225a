"""Reading a bundle, and telling which of its values belongs to which input and output."""

import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo._base.errors import ZooError
from zoo._base.npz import read_npz
from zoo._runtime.inputs import cast_losslessly, shape_fits
from zoo._store.cases import ValueKind
from zoo._types.model import GraphInfo, TensorInfo, described
from zoo._verify.bundle_files import is_unproven
from zoo._verify.case_files import read_value

_MAX_SEARCHED = 7


@dataclass(frozen=True)
class BundleCase:
    name: str
    inputs: dict[str, Any]
    outputs: dict[str, Any]


@dataclass(frozen=True, eq=False)
class _Value:
    name: str
    content: Any
    position: int | None = None
    """Its number in a data set. The order within an .npz says nothing."""


def read_bundles(files: Sequence[Path], graph: GraphInfo) -> list[BundleCase]:
    cases = list(_cases_in(files, graph))
    if cases and not any(_says_something(v) for case in cases for v in case.outputs.values()):
        raise ZooError(
            f"{cases[0].name} proves nothing: its outputs are empty or all NaN",
            "give --bundle one whose inputs the original has an answer for, or use --no-verify",
        )
    return cases


def _says_something(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_says_something, value.values() if isinstance(value, dict) else value))
    array = np.asarray(value)
    return value is not None and bool((array == array).any())  # Only a NaN is unlike itself.


def _cases_in(files: Sequence[Path], graph: GraphInfo) -> Iterator[BundleCase]:
    for path in files:
        if path.suffix != ".pb" and (case := _read_npz(path, graph)):
            yield case
    data_sets = [path for path in files if path.suffix == ".pb"]
    for folder, members in itertools.groupby(data_sets, lambda path: path.parent):
        yield _read_data_set(folder, list(members), graph)


def _read_npz(path: Path, graph: GraphInfo) -> BundleCase | None:
    values = [_Value(name, content) for name, content in read_npz(path).items()]
    if is_unproven(path):
        return None
    return _case(
        path.name, graph, _match(path.name, [*graph.inputs, *graph.outputs], values, graph)
    )


def _read_data_set(folder: Path, files: list[Path], graph: GraphInfo) -> BundleCase:
    matched: dict[str, Any] = {}
    for stem, infos in (("input", graph.inputs), ("output", graph.outputs)):
        values = []
        for position, path in enumerate(path for path in files if path.name.startswith(stem)):
            # A .pb file does not say what it holds, so the graph has to.
            kind = _kind_of(infos[position]) if position < len(infos) else "tensor"
            values.append(_Value(*read_value(path, kind), position))
        matched |= _match(folder.name, infos, values, graph)
    return _case(folder.name, graph, matched)


def _case(name: str, graph: GraphInfo, matched: dict[str, Any]) -> BundleCase:
    outputs = {info.name: matched[info.name] for info in graph.outputs if info.name in matched}
    if not outputs:
        raise ZooError(
            f"{name} holds none of the model's outputs",
            f"add what the original computed, as {', '.join(o.name for o in graph.outputs)}",
        )
    inputs = {info.name: _as_input(name, info, matched[info.name]) for info in graph.inputs}
    return BundleCase(name, inputs, outputs)


def _as_input(bundle: str, info: TensorInfo, content: Any) -> Any:
    if not isinstance(content, np.ndarray):
        return content
    if not shape_fits(info, content.shape):
        raise ZooError(
            f"{bundle} does not fit the model: {info.name} has the shape {list(content.shape)}, "
            f"and the model takes {described(info)}",
            "give this model's own test data with --bundle, or use --no-verify",
        )
    if content.dtype.kind == "f" and "float" in info.dtype:
        return content.astype(info.dtype)  # The original rounded it just so.
    if (cast := cast_losslessly(content, info.dtype)) is None:
        raise ZooError(
            f"{info.name} in {bundle} is {content.dtype}, and the model takes {info.dtype}",
            "save the bundle with the model's types",
        )
    return cast


def _match(
    bundle: str, infos: Sequence[TensorInfo], values: list[_Value], graph: GraphInfo
) -> dict[str, Any]:
    """By name; then by name without a framework's decoration; then by position, type and shape."""
    matched: dict[str, Any] = {}
    open_infos, left = list({info.name: info for info in infos}.values()), list(values)
    for key in (str, _bare_name):
        for info in list(open_infos):
            same = [value for value in left if key(value.name) == key(info.name)]
            rivals = [other for other in open_infos if key(other.name) == key(info.name)]
            if len(same) == len(rivals) == 1:
                matched[info.name] = same[0].content
                open_infos.remove(info)
                left.remove(same[0])
    required = [info for info in open_infos if info in graph.inputs]
    if not required and not (open_infos and left):
        return matched
    ways = _assignments(open_infos, left, required, graph)
    if len(ways) == 1:
        return matched | ways[0]
    if not ways and not required and any(info.name in matched for info in graph.outputs):
        return matched  # What is left over is some other tensor that its author kept.
    held = ", ".join(f"{value.name or 'unnamed'} {_described(value)}" for value in left)
    wanted = ", ".join(f"{info.name} {described(info)}" for info in open_infos)
    problem = "can be matched to the model in several ways" if ways else "does not fit the model"
    raise ZooError(
        f"{bundle} {problem}: it has {held or 'nothing'} for {wanted}",
        "name its tensors as the model does, give another with --bundle, or use --no-verify",
    )


def _assignments(
    infos: list[TensorInfo], values: list[_Value], required: list[TensorInfo], graph: GraphInfo
) -> list[dict[str, Any]]:
    """The best ways to give values to the open inputs and outputs. Two are enough to refuse."""
    if len(values) == len(infos) and all(value.position is not None for value in values):
        in_order = list(zip(infos, values, strict=True))
        if all(_fits(info, value, exactly=True) for info, value in in_order):
            return [{info.name: value.content for info, value in in_order}]
    if max(len(infos), len(values)) > _MAX_SEARCHED:
        return []
    count = min(len(infos), len(values))
    candidates = [
        list(zip(chosen, order, strict=True))
        for chosen in itertools.combinations(infos, count)
        if all(info in chosen for info in required)
        for order in itertools.permutations(values, count)
    ]
    for exactly in (True, False):
        ways = [way for way in candidates if all(_fits(*pair, exactly) for pair in way)]
        if ways:
            # `input` and `output_0` say at least on which side they belong.
            sided = [way for way in ways if all(_side_agrees(*pair, graph) for pair in way)]
            return [{info.name: value.content for info, value in way} for way in sided or ways][:2]
    return []


def _fits(info: TensorInfo, value: _Value, exactly: bool) -> bool:
    if not isinstance(value.content, np.ndarray):
        return _kind_of(info) != "tensor"
    if _kind_of(info) != "tensor" or not shape_fits(info, value.content.shape):
        return False
    if info.dtype == "string" or value.content.dtype.kind in "OUS":
        return info.dtype == "string" and value.content.dtype.kind in "OUS"
    name = value.content.dtype.name
    return name == info.dtype if exactly else ("float" in name) == ("float" in info.dtype)


def _side_agrees(info: TensorInfo, value: _Value, graph: GraphInfo) -> bool:
    other_side = r"out|expected|y\d*$" if info in graph.inputs else r"in(put|_|\d*$)|x\d*$"
    return re.match(other_side, value.name.lower()) is None


def _bare_name(name: str) -> str:
    """TensorFlow adds `:0` and `serving_default_`, and tools replace punctuation."""
    return re.sub(r"\W", "_", re.sub(r"^serving_default_|:0$", "", name))


def _kind_of(info: TensorInfo) -> ValueKind:
    return (
        "sequence" if info.dtype.startswith("seq") else "map" if "map" in info.dtype else "tensor"
    )


def _described(value: _Value) -> str:
    if not isinstance(value.content, np.ndarray):
        return type(value.content).__name__
    return described(TensorInfo(value.name, value.content.dtype.name, value.content.shape))
