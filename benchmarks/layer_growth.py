"""How the time of an import grows with the layers of a Core ML or MXNet model.

Run it with the Python of a venv that has zoo and its `coreml` extra.
"""

import argparse
import json
import shutil
import struct
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import ZOO, Cost, medians, prepare, report, timed

WIDTH = 16
FEW, MANY = 300, 3000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        compare("ML Program", ml_program, options.rounds)
        compare("Core ML network", neural_network, options.rounds)
        compare("MXNet", mxnet_pair, options.rounds)


def compare(kind: str, save: Callable[[np.ndarray], str], rounds: int) -> None:
    def fresh_import(path: str) -> Cost:
        shutil.rmtree("store", ignore_errors=True)
        return timed([ZOO, "import", path, "--no-verify"])

    random = np.random.default_rng(0)
    paths = [save(random.random((n, WIDTH, WIDTH), np.float32)) for n in (FEW, MANY)]
    few, many = medians({path: partial(fresh_import, path) for path in paths}, rounds).values()
    measure, figures = f"{kind}, {MANY} and {FEW}", f"{many:.2f} s and {few:.2f} s"
    report(measure, figures, many / few, "at most 10", many / few <= 10)


def ml_program(weights: np.ndarray) -> str:
    import coremltools as ct
    from coremltools.converters.mil import Builder

    def layers(x: object) -> object:
        for weight in weights:
            x = Builder.tanh(x=Builder.linear(x=x, weight=weight))
        return x

    ct.convert(
        Builder.program(input_specs=[Builder.TensorSpec((1, WIDTH))])(layers),
        compute_precision=ct.precision.FLOAT32,
        pass_pipeline=ct.PassPipeline.EMPTY,
        skip_model_load=True,
    ).save(path := f"./program{len(weights)}.mlpackage")
    return path


def neural_network(weights: np.ndarray) -> str:
    from coremltools.models import datatypes, neural_network

    row = datatypes.Array(WIDTH)
    builder = neural_network.NeuralNetworkBuilder([("x0", row)], [(f"x{len(weights)}", row)])
    for n, weight in enumerate(weights):
        builder.add_inner_product(f"fc{n}", weight, None, WIDTH, WIDTH, False, f"x{n}", f"y{n}")
        builder.add_activation(f"tanh{n}", "TANH", f"y{n}", f"x{n + 1}")
    Path(path := f"./network{len(weights)}.mlmodel").write_bytes(builder.spec.SerializeToString())
    return path


def mxnet_pair(weights: np.ndarray) -> str:
    nodes: list[dict[str, object]] = [{"op": "null", "name": "data", "inputs": []}]
    dense = {"op": "FullyConnected", "attrs": {"num_hidden": str(WIDTH), "no_bias": "True"}}
    for n in range(len(weights)):
        nodes += [
            {"op": "null", "name": f"w{n}", "inputs": []},
            {**dense, "name": f"fc{n}", "inputs": [[3 * n, 0, 0], [3 * n + 1, 0, 0]]},
            {"op": "tanh", "name": f"tanh{n}", "inputs": [[3 * n + 2, 0, 0]]},
        ]
    variables = [at for at, node in enumerate(nodes) if node["op"] == "null"]
    symbol = {"nodes": nodes, "arg_nodes": variables, "heads": [[len(nodes) - 1, 0, 0]]}
    prefix = f"./pair{len(weights)}"
    Path(f"{prefix}-symbol.json").write_text(json.dumps(symbol))
    # A dense array: its mark, storage, rank and shape, then its device and type.
    header = struct.pack("<Iii2q3i", 0xF993FAC9, 0, 2, WIDTH, WIDTH, 1, 0, 0)
    names = [f"arg:w{n}".encode() for n in range(len(weights))]
    Path(f"{prefix}-0000.params").write_bytes(
        struct.pack("<3Q", 0x112, 0, len(weights))
        + b"".join(header + weight.tobytes() for weight in weights)
        + struct.pack("<Q", len(names))
        + b"".join(struct.pack("<Q", len(name)) + name for name in names)
    )
    return prefix


if __name__ == "__main__":
    main()
