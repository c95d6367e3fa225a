"""Small sources for tests of the import pipeline, and a look at the store from outside."""

import hashlib
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from support.graphs import parse, run
from support.hub import LoopbackHub
from zoo._plugins.discovery import discover
from zoo._worker.process import Process


def scaling(factor=2) -> bytes:
    """An ONNX file that computes `y = factor * x`."""
    return parse(f"""
        g (float[batch, 3] x) => (float[batch, 3] y) <float k = {{{factor}}}> {{ y = Mul (x, k) }}
    """).SerializeToString()


def write_scaling(path, factor=2) -> Path:
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(scaling(factor))
    return path


def factor_of(model) -> float:
    """What a stored `scaling` multiplies by, as onnxruntime alone finds it."""
    return run(model.graphs[0].path, {"x": np.ones((1, 3), np.float32)})["y"][0, 0]


def stored_files(home) -> dict[str, str]:
    """The hashes of the records, the models' files and any work under way."""
    return {
        path.relative_to(home).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for folder in ("models", "objects", "staging")
        for path in Path(home, folder).rglob("*")
        if path.is_file()
    }


@contextmanager
def serving(cache):
    """A loopback Hub that this process, its workers and its commands all use."""
    with LoopbackHub() as hub, pytest.MonkeyPatch.context() as patch:
        for name, value in hub.environment(cache).items():
            patch.setenv(name, value)
        yield hub


@contextmanager
def no_workers():
    """Reading a source, converting and verifying all take a worker."""
    discover()  # Third parties' plugins are read in a worker, once.
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Process, "__init__", lambda *_, **__: pytest.fail("a worker was started"))
        yield
