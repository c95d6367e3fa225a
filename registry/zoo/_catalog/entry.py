"""One model in zoo.yaml: what to import, and how."""

from typing import Any

from msgspec import Struct

from zoo._types.model import TensorInfo


class Expectation(Struct, frozen=True, kw_only=True):
    """Published values: for these inputs, the leading corner of `output` holds `values`."""

    inputs: dict[str, Any]
    """Numbers in nested lists, by the input's name."""
    output: str
    """An output of the graph, or a named value inside it."""
    values: Any
    """Numbers in nested lists. Leading axes that are left out are taken at index 0."""
    tolerance: float = 1e-3
    """The largest absolute difference allowed."""


class Entry(Struct, frozen=True, kw_only=True):
    name: str
    source: str
    description: str | None = None
    task: str | None = None
    revision: str | None = None
    file: str | None = None
    importer: str | None = None
    dims: dict[str, int] = {}
    inputs: tuple[TensorInfo, ...] = ()
    passes: tuple[str, ...] = ()
    dtype: str | None = None
    bundle: str | None = None
    data: str | None = None
    floor: float | None = None
    tokenizer: str | None = None
    trust: bool = False
    backends: tuple[str, ...] = ()
    expect: tuple[Expectation, ...] = ()
