"""coremltools, imported quietly and without the frameworks that it converts from."""

import functools
import importlib
import importlib.util
import logging
import sys
import warnings
from types import ModuleType

from zoo.plugin import Unavailable

# coremltools imports each of these that is installed, which takes seconds and gigabytes.
_FRAMEWORKS = (
    "executorch",
    "libsvm",
    "sklearn",
    "tensorflow",
    "torch",
    "torchao",
    "torchaudio",
    "torchvision",
    "transformers",
    "xgboost",
)


@functools.cache
def coremltools() -> ModuleType:
    """The library. Call this before importing any of its modules."""
    if importlib.util.find_spec("coremltools") is None:
        raise Unavailable(
            "Core ML models need coremltools, which is not installed",
            "pip install coremltools (zoo's `coreml` extra)",
        )
    # It warns of every part of macOS that it does not find.
    logging.getLogger("coremltools").setLevel(logging.ERROR)
    # Python's documented way to make an import fail is None in `sys.modules`.
    hidden = [name for name in _FRAMEWORKS if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        with warnings.catch_warnings(action="ignore"):
            return importlib.import_module("coremltools")
    finally:
        for name in hidden:
            del sys.modules[name]
