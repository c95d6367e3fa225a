"""Running `FILE.py:NAME`, and noting the files that this reads."""

import importlib
import importlib.util
import inspect
import os
import random
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager, suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch

from zoo.plugin import TensorInfo, ZooError, progress
from zoo_importers.module.calling import by_name, is_users, placed_cause
from zoo_importers.module.capture import check_whole
from zoo_importers.module.conversion import ModuleProgram

_SYSTEM_FOLDERS = ("/proc/", "/sys/", "/dev/", "/etc/", "/usr/lib/", "/usr/share/", "/System/")


def defined(
    root: Path, definition: str, inputs: Sequence[TensorInfo]
) -> tuple[ModuleProgram, list[str]]:
    """The module, and the files that it is made from, by their paths from `root`."""
    file, _, name = definition.rpartition(":")
    progress(f"running {definition}")
    sys.dont_write_bytecode = True
    with _files_read() as read:
        try:
            try:
                made = _made(root / file, name)
            except FileNotFoundError:  # Its paths start from its own folder, then.
                with chdir(root):
                    made = _made(root / file, name)
        except ZooError:
            raise
        except (Exception, SystemExit) as error:
            raise ZooError(
                f"{definition} raises {type(error).__name__}: {placed_cause(error)}",
                'mend that; what is only for a script goes under `if __name__ == "__main__"`',
            ) from error
        module, example = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
        if not isinstance(module, torch.nn.Module):
            raise ZooError(
                f"{definition} gives a {type(made).__name__}, and no torch.nn.Module",
                "name a module, its class, or a function that returns one",
            )
        check_whole(module)
        arguments, by_place = (None, 0) if example is None else by_name(module, example)
        # This calls it, and `forward` may import or read more.
        program = ModuleProgram(module, definition, inputs, arguments, by_place)
    names = (_name_from(root, path) for path in read if path.is_file() and is_users(str(path)))
    return program, list(dict.fromkeys([file, *sorted(filter(None, names))]))


def _made(path: Path, name: str) -> Any:
    # Weights that the code leaves random are then the same at each import.
    for seed in (torch.manual_seed, np.random.seed, random.seed):
        seed(0)
    code = _imported(path)
    try:
        found: Any = reduce(getattr, name.split("."), code)
    except AttributeError:
        own = [key for key, value in vars(code).items() if _may_make_one(value, code.__name__)]
        hint = f"it has {', '.join(own)}" if own else "name a module, its class, or what makes it"
        raise ZooError(f"{path.name} defines no {name}", hint) from None
    if isinstance(found, torch.nn.Module) or not callable(found):
        return found
    try:
        inspect.signature(found).bind()
    except TypeError as error:
        raise ZooError(
            f"{name} cannot be called without arguments: {error}",
            f"add a function that returns {name}(...) to {path.name}, and name that",
        ) from None
    return found()


def _may_make_one(value: Any, module: str) -> bool:
    is_own = callable(value) and getattr(value, "__module__", None) == module
    return is_own or isinstance(value, torch.nn.Module)


def _imported(path: Path) -> Any:
    """As `python FILE` and `python -m` would find its neighbours, but not as `__main__`."""
    top, parts = path.parent, [path.stem]
    while (top / "__init__.py").is_file() and top.name.isidentifier():
        top, parts = top.parent, [top.name, *parts]
    sys.path[:0] = [str(top), str(path.parent)]
    sys.path.append(str(Path.cwd()))
    sys.argv = [str(path)]
    if len(parts) > 1:
        return importlib.import_module(".".join(parts))
    name = f"_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    sys.modules[name] = code = importlib.util.module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec"), vars(code))
    return code


@contextmanager
def _files_read() -> Iterator[set[Path]]:
    """Filled at the end of the block. A file that the block writes is no source."""
    opened: dict[str, bool] = {}
    is_listening, before, safe_open = True, set(sys.modules), safetensors.safe_open

    def listen(event: str, arguments: tuple[Any, ...]) -> None:
        if is_listening and event == "open" and not isinstance(arguments[0], int):
            path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
            opened[path] = opened.get(path, True) and not arguments[2] & (os.O_WRONLY | os.O_RDWR)

    def open_weights(filename: Any, *rest: Any, **options: Any) -> Any:
        Path(filename).open("rb").close()  # safetensors opens it where Python does not see.
        return safe_open(filename, *rest, **options)

    sys.addaudithook(listen)
    holders: list[Any] = [safetensors, safetensors.torch]
    for holder in holders:
        holder.safe_open = open_weights
    read: set[Path] = set()
    try:
        yield read
    finally:
        is_listening = False
        for holder in holders:
            holder.safe_open = safe_open
    imported: Iterator[Mapping[str, Any]] = (
        getattr(sys.modules[name], "__dict__", {}) for name in set(sys.modules) - before
    )
    files = [*filter(opened.get, opened), *(one.get("__file__") or "" for one in imported)]
    read |= {Path(file) for file in files if not file.endswith(".pyc") and Path(file).is_absolute()}


def _name_from(root: Path, path: Path) -> str | None:
    """None for what is the machine's, such as a cache."""
    with suppress(ValueError):  # It is on another drive.
        name = Path(os.path.relpath(path, root))
        is_hidden = any(part.startswith(".") and part != ".." for part in name.parts)
        if path.is_relative_to(root) or not (is_hidden or str(path).startswith(_SYSTEM_FOLDERS)):
            return name.as_posix()
    return None
