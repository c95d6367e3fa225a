"""MXNet's files for tests: those that MXNet 1.9.1 wrote, and small ones written here."""

import json
import struct
from pathlib import Path

import numpy as np

from support.onnx_import import request_for
from zoo_importers.mxnet.importer import MXNetImporter

with np.load(Path(__file__).parents[1] / "importers/mxnet/answers.npz") as _file:
    ANSWERS = dict(_file)


def params_bytes(arrays, mark=None):
    """Float32 arrays in the layout before MXNet 0.11, or with the mark of version 1."""
    parts = [struct.pack("<QQQ", 0x112, 0, len(arrays))]
    for array in map(np.float32, arrays.values()):
        parts.append(struct.pack("<I", mark) if mark else b"")
        parts.append(struct.pack(f"<I{array.ndim}{'q' if mark else 'I'}", array.ndim, *array.shape))
        parts.append(struct.pack("<iii", 1, 0, 0) + array.tobytes())
    parts.append(struct.pack("<Q", len(arrays)))
    return b"".join(parts + [struct.pack("<Q", len(name)) + name.encode() for name in arrays])


def write_model(folder, layers, weights, *, prefix="net", epoch=0, key="attrs", heads=None):
    """A layer is (name, operator, its inputs' names, attributes). Other names are variables."""
    nodes, places = [], {}
    for name, op, inputs, attributes in layers:
        for variable in (each for each in inputs.split() if each not in places):
            places[variable] = len(nodes)
            nodes.append({"op": "null", "name": variable, "inputs": []})
        places[name] = len(nodes)
        entries = [[places[each], 0] for each in inputs.split()]
        nodes.append(
            {
                "op": op,
                "name": name,
                "inputs": entries,
                key: {k: str(v) for k, v in attributes.items()},
            }
        )
    symbol = {"nodes": nodes, "heads": [[places[name], 0] for name in heads or [layers[-1][0]]]}
    (folder / f"{prefix}-symbol.json").write_text(json.dumps(symbol))
    (folder / f"{prefix}-{epoch:04}.params").write_bytes(params_bytes(weights))


def convert(folder, **choices):
    importer, request = MXNetImporter(), request_for(folder, **choices)
    return importer.convert(request, importer.inspect(request))
