"""A call through `torch.export`, which has symbols for sizes and notes what it assumes of them."""

import io
import logging
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any
from unittest import mock

import onnx_ir as ir
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.overrides import TorchFunctionMode
from torch.utils._sympy.printers import PythonPrinter

from zoo_importers._torch.programs import stateless_to_onnx
from zoo_importers._torch.routes import ExportError
from zoo_importers._torch.symbols import rename_symbols

Tensors = Mapping[str, Any]
Shapes = Mapping[str, Sequence[int | str]]

_PAST, _NEW, _TOTAL = "past_sequence", "sequence", "total_sequence"
# Each assumption slows all that follows. A model that makes more does sums on its sizes throughout.
_MOST_GUARDS = 100
# Filling torch's cache of shapes takes a third of the time, and pays only where layers repeat.
_MODULES_WORTH_A_CACHE = 100
_TRIED_SIZES = (*range(2, 130), *(2**power for power in range(8, 21)))


def exported(
    module: Any, example: Tensors, shapes: Shapes, outputs: Sequence[str]
) -> tuple[ir.Model, dict[str, set[int]]]:
    """The graph, and by dimension the sizes past which the module would have gone another way.

    The module takes the example's tensors in order, and a name in `shapes` is a size that varies.
    """
    sizes, forward = _Sizes(example, shapes), module.forward
    is_deep = len(list(module.modules())) > _MODULES_WORTH_A_CACHE
    free = tuple(
        {axis: torch.export.Dim.AUTO for axis, dim in enumerate(shape) if isinstance(dim, str)}
        for shape in shapes.values()
    )

    def watched(*tensors: Any) -> Any:
        sizes.bind(tensors)
        with sizes:
            return forward(*tensors)

    try:
        with (
            torch.no_grad(),
            _left_as_found(module),
            _quiet(),
            # Otherwise it assumes that no size within the model is 1, wherever it asks for strides.
            torch.fx.experimental._config.patch(backed_size_oblivious=True),
            torch._dynamo.config.patch(fake_tensor_cache_enabled=is_deep),
            mock.patch.object(torch.fx.config, "do_not_emit_stack_traces", True, create=True),
        ):
            module.forward = watched
            tensors = tuple(example.values())
            program = torch.export.export(module, tensors, dynamic_shapes=(free,), strict=False)
            model = stateless_to_onnx(program)
            sizes.check()
            _name(model, list(shapes), outputs, sizes.names())
            return model, sizes.thresholds
    except MemoryError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        summary = str(cause).strip().partition("\n")[0][:300] or type(cause).__name__
        raise ExportError(f"torch.export cannot convert the model: {summary}") from error


class _Sizes(TorchFunctionMode):  # type: ignore[misc]
    """The symbols of the named dimensions. As a mode, it ends an export that has lost one."""

    def __init__(self, example: Tensors, shapes: Shapes) -> None:
        super().__init__()
        self.thresholds: dict[str, set[int]] = {}
        self._shapes = shapes
        self._example = dict(self._named(example.values()))
        self._sizes: dict[str, Any] = {}
        self._dims: dict[str, str] = {}
        self._guards: list[Any] = []
        self._checked = self._own = 0

    def bind(self, tensors: Iterable[Any]) -> None:
        """torch gives each axis a symbol of its own, so it is first told which are equal."""
        for dim, size in self._named(tensors):
            if not isinstance(size, torch.SymInt):
                raise ValueError(f"it fixes {dim} at {size}")
            self._dims[str(size.node._expr)] = dim
            self._guards = size.node.shape_env.guards
            torch._check(size == self._sizes.setdefault(dim, size))
        self._checked = self._own = len(self._guards)

    def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.check()
        return func(*args, **(kwargs or {}))

    def check(self) -> None:
        """Read the assumptions that torch has made since, and raise if they leave too few sizes."""
        new, self._checked = self._guards[self._checked :], len(self._guards)
        for dim, size in self._sizes.items() if new else ():
            if size.node.expr.is_number:
                raise ValueError(f"it fixes {dim} at {size}")
        if self._checked - self._own > _MOST_GUARDS:
            raise ValueError("it assumes too much of the sizes")
        for guard in new:
            for dim, edge in self._edges_of(guard.expr):
                # Such a graph holds at scattered sizes, and takes minutes to export.
                if "%" in PythonPrinter().doprint(guard.expr):
                    raise ValueError(f"it depends on what {dim} is a multiple of")
                self.thresholds.setdefault(dim, set()).add(edge)

    def names(self) -> dict[str, str]:
        """Each dimension, by what torch calls it."""
        return {str(size): dim for dim, size in self._sizes.items()}

    def _edges_of(self, assumed: Any) -> list[tuple[str, int]]:
        """On either side of the example, the last size before the assumption fails."""
        symbols = {str(symbol) for symbol in assumed.free_symbols}
        if not symbols <= self._dims.keys():
            return []
        dims = {self._dims[symbol] for symbol in symbols}
        if dims & {_PAST, _TOTAL} and _PAST in self._example:
            return [(_TOTAL, edge + self._example[_NEW]) for edge in self._edges(assumed, _PAST)]
        return [(dim, edge) for dim in sorted(dims) for edge in self._edges(assumed, dim)]

    def _named(self, tensors: Iterable[Any]) -> Iterator[tuple[str, Any]]:
        for shape, tensor in zip(self._shapes.values(), tensors, strict=True):
            pairs = zip(shape, tensor.shape, strict=True)
            yield from ((dim, size) for dim, size in pairs if isinstance(dim, str))

    def _edges(self, assumed: Any, dim: str) -> Iterator[int]:
        code = compile(PythonPrinter().doprint(assumed), "<guard>", "eval")

        def holds(size: int) -> bool:
            sizes = self._example | {dim: size}
            if _PAST in sizes:
                sizes[_TOTAL] = sizes[_PAST] + sizes[_NEW]
            symbols = {symbol: sizes[name] for symbol, name in self._dims.items()}
            try:
                return bool(eval(code, dict(SYMPY_INTERP), symbols))
            except ArithmeticError:
                return False

        return _edges(holds, self._example[dim])


def _edges(holds: Callable[[int], bool], start: int) -> Iterator[int]:
    """Each `n` nearest to `start` for which the answer at `n + 1` is another."""
    above = [size for size in _TRIED_SIZES if size > start]
    below = [size for size in reversed(_TRIED_SIZES) if size < start]
    for sizes in (above, below):
        good, bad = start, next((size for size in sizes if not holds(size)), None)
        while bad is not None and abs(bad - good) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if holds(middle) else (good, middle)
        if bad is not None:
            yield min(good, bad)


def _name(
    model: ir.Model, inputs: Sequence[str], outputs: Sequence[str], dims: Mapping[str, str]
) -> None:
    graph, taken = model.graph, {*inputs, *outputs}
    for value in (value for node in graph for value in node.outputs if value.name in taken):
        value.name = f"{value.name}.inner"
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
    rename_symbols(model, dims)


@contextmanager
def _left_as_found(module: Any) -> Iterator[None]:
    """A layer that keeps what it has computed would keep a tensor that has no values."""
    tables = [t for part in module.modules() for t in (vars(part), part._buffers, part._parameters)]
    saved = [dict(table) for table in tables]
    try:
        yield
    finally:
        for table, before in zip(tables, saved, strict=True):
            table.clear()
            table.update(before)


@contextmanager
def _quiet() -> Iterator[None]:
    """torch logs a failure, and prints the graph as far as it came."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with redirect_stderr(io.StringIO()), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(level)
