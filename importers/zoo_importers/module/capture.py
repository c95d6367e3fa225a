"""Carrying a live module from the caller's process to a worker, whatever it is made of."""

import pickle
import sys
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path
from types import FunctionType, SimpleNamespace
from typing import TYPE_CHECKING, Any, NoReturn

import cloudpickle
import torch

from zoo.plugin import TensorInfo, ZooError
from zoo_importers._calls.failures import reported
from zoo_importers._calls.trees import Tree, mapped
from zoo_importers.module.calling import (
    are_close,
    become,
    by_name,
    called,
    inference,
    is_users,
    on_copies,
    placed_cause,
    plain_form,
)

if TYPE_CHECKING:
    from zoo_importers.module.conversion import ModuleProgram

_FILE_HINT = "make the module in a Python file, and import FILE.py:NAME"
_LOCKS = {type(make()): make for make in (threading.Lock, threading.RLock)}


def capture(module: Any, example: Any, path: Path) -> Path:
    """Writes it with its example and its own answer to that, by which the copy is checked."""
    if isinstance(module, torch.jit.ScriptModule):
        torch.jit.save(module, path := path.with_suffix(".pt"))
        return path
    check_whole(module)
    arguments, by_place, answer = None, 0, None
    if example is not None:
        arguments, by_place = by_name(module, example)
        answer = _answer(module, arguments, by_place)
    is_on_the_cpu = all(one.is_cpu for one in module.parameters())
    content = (module, _detached(arguments), by_place, answer, is_on_the_cpu)
    with (
        reported(f"{type(module).__name__} cannot be copied to a worker", _FILE_HINT),
        warnings.catch_warnings(action="ignore"),
        _users_code_by_value(),
    ):
        pickler = SimpleNamespace(__name__=__name__, Pickler=_Pickler)
        torch.save(content, path, pickler, pickle.HIGHEST_PROTOCOL)
    return path


def restored(path: Path, inputs: Sequence[TensorInfo]) -> "ModuleProgram":
    from zoo_importers.module.conversion import ModuleProgram

    with reported("the module cannot be copied to a worker", _FILE_HINT):
        content = torch.load(path, map_location="cpu", weights_only=False)
    module, arguments, by_place, answer, was_on_the_cpu = content
    name = type(module).__name__
    looseness = 10 if was_on_the_cpu else 1000
    if arguments is not None and not are_close(
        _answer(module, arguments, by_place), answer, looseness
    ):
        raise ZooError(
            f"a copy of {name} answers the example otherwise than {name} itself: it depends on "
            "something outside it, such as autocast, a global hook or a patched library",
            f"make that part of the module, or {_FILE_HINT}",
        )
    return ModuleProgram(module, name, inputs, arguments, by_place)


def check_whole(module: Any) -> None:
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise ZooError(f"the module's {name} has no values yet", "load its weights first")
    for name, part in module.named_modules():
        if isinstance(part, torch.jit.ScriptModule):
            raise ZooError(
                f"{name or 'the module'} is TorchScript, which `torch.export` cannot look into",
                "save the whole model with `torch.jit.save`, and import that file",
            )


def _answer(module: Any, arguments: dict[str, Tree], by_place: int) -> Tree:
    try:
        with on_copies(module, of_weights=True), inference():
            module.eval()
            return _detached(called(module, _detached(arguments), by_place))
    except ZooError:
        raise
    except Exception as error:
        raise ZooError(
            f"{type(module).__name__} fails on the example: {placed_cause(error)}",
            "give a tuple of its arguments, or a dict of its keyword arguments",
        ) from error


def _detached(tree: Tree) -> Tree:
    return mapped(tree, lambda _, leaf: leaf.detach().clone() if torch.is_tensor(leaf) else leaf)


@contextmanager
def _users_code_by_value() -> Iterator[None]:
    """A worker may not find the user's files, or find them edited since they were imported."""
    files = {
        name: vars(one).get("__file__") or ""
        for name, one in list(sys.modules.items())
        if hasattr(one, "__dict__")
    }
    compiled = {
        name.partition(".")[0]
        for name, file in files.items()
        if file.endswith(tuple(EXTENSION_SUFFIXES))
    }
    before = cloudpickle.list_registry_pickle_by_value()
    own = {
        sys.modules[name].__name__: sys.modules[name]
        for name, file in files.items()
        if Path(file).is_absolute() and is_users(file) and name.partition(".")[0] not in compiled
    }
    added = [one for name, one in own.items() if name in sys.modules and name not in before]
    for one in added:
        cloudpickle.register_pickle_by_value(one)
    try:
        yield
    finally:
        for one in added:
            cloudpickle.unregister_pickle_by_value(one)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if issubclass(kind, torch.nn.Module) and not issubclass(kind, torch.fx.GraphModule):
            # Its own way may leave things out, or refuse, as that of a parametrized one does.
            form = plain_form(value)
            return _blank, form[:1], form, None, None, become
        if kind is FunctionType and hasattr(value, "_torchdynamo_orig_callable"):
            return _same, (value._torchdynamo_orig_callable,)
        if kind is FunctionType or issubclass(kind, type):
            return super().reducer_override(value)
        if kind in _LOCKS:
            return _LOCKS[kind], ()
        if kind is weakref.ref and value() is not None:
            return weakref.ref, (value(),)
        try:
            reducer = self.dispatch_table.get(kind)
            return reducer(value) if reducer else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
        except Exception:  # An open file, say, which `forward` seldom needs.
            return _LeftBehind, (kind.__name__,)


def _blank(kind: type) -> object:
    return object.__new__(kind)


def _same(value: object) -> object:
    return value


class _LeftBehind:
    def __init__(self, kind: str) -> None:
        self._kind = kind

    def __call__(self, *_: object, **__: object) -> NoReturn:
        raise ZooError(
            f"the module uses a {self._kind}, which cannot leave its process", _FILE_HINT
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self()

    __iter__ = __next__ = __getitem__ = __enter__ = __exit__ = __call__
