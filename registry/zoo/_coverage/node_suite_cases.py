"""ONNX's node tests as plain data, kept in the store's cache since they are slow to generate."""

import importlib.metadata
import zlib
from contextlib import suppress

import msgspec
from msgspec import Struct

from zoo._coverage.cache import code_stamp
from zoo._documents import replace_file
from zoo._events import progress
from zoo._hashing import value_hash
from zoo._host.worker import Worker
from zoo._report import OperatorTypes
from zoo._store.store import Store

Packed = bytes | list[bytes] | None
"""A serialised TensorProto, a sequence of them, or an empty optional."""


class Operator(Struct, frozen=True):
    domain: str
    op_type: str
    opset: int
    dtypes: OperatorTypes


class NodeTest(Struct, frozen=True, kw_only=True):
    name: str
    operator: Operator
    model: bytes
    inputs: dict[str, Packed]
    outputs: dict[str, Packed]
    rtol: float
    atol: float
    random: bool
    """The expected values are one draw among many that are right."""


class Suite(Struct, frozen=True):
    key: str
    """Changes with whatever the tests are made from."""
    tests: list[NodeTest]


def load_suite(store: Store, worker: Worker) -> Suite:
    """A damaged or unwritable cache only costs time."""
    version = importlib.metadata.version("onnx")
    key = value_hash([version, code_stamp(__name__)])
    path = store.cache / "node-tests" / f"onnx-{version}"
    with suppress(OSError, zlib.error, msgspec.DecodeError):
        suite = msgspec.msgpack.decode(zlib.decompress(path.read_bytes()), type=Suite)
        if suite.key == key:
            return suite
    progress(doing := "generating ONNX's tests")
    from zoo._coverage.node_suite_generating import generate

    suite = Suite(key, worker.call(doing, generate))
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        # zlib is here for its checksum: a flipped bit must not become a backend's mismatch.
        replace_file(path, zlib.compress(msgspec.msgpack.encode(suite), level=1))
    return suite
