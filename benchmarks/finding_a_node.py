"""Finding the one node that onnxruntime refuses, beside `polygraphy debug reduce`."""

import argparse
import tempfile
from pathlib import Path

import onnx.parser
from harness import ROOT, ZOO, Cost, medians, peer_venv, prepare, report, timed

NODES = 1_000
FAULT = 700


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--polygraphy-venv", type=Path, default=ROOT / ".venv-polygraphy")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    needs = ("polygraphy", "onnx", "onnxruntime", "onnx-graphsurgeon")
    polygraphy = peer_venv(options.polygraphy_venv.absolute(), *needs, torch=False) / "polygraphy"

    def reduce() -> Cost:
        check = [polygraphy, "run", "polygraphy_debug.onnx", "--onnxrt"]
        flags = ["-o", "reduced.onnx", "--mode", "bisect", "--check", *check]
        return timed([polygraphy, "debug", "reduce", "model.onnx", *flags])

    def diff() -> Cost:
        flags = ["--backend", "onnxruntime", "--repro", "repro"]
        return timed([ZOO, "diff", "model.onnx", *flags], exit_code=1)

    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        write_chain("model.onnx")
        peer, own = medians({"polygraphy": reduce, "zoo": diff}, options.rounds).values()
        for tool, path in {"Polygraphy": "reduced.onnx", "zoo": "repro/model.onnx"}.items():
            print(f"{tool} leaves {[node.op_type for node in onnx.load(path).graph.node]}")
    report("zoo diff", f"{own:.1f} s, peer {peer:.1f} s", peer / own, "at least 1", own <= peer)


def write_chain(path: str) -> None:
    """onnxruntime has no Atan for doubles."""
    steps = (f"v{n + 1} = {'Atan' if n == FAULT else 'Neg'} (v{n})" for n in range(NODES))
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : 17]>
        g (double[4, 8] v0) => (double[4, 8] v{NODES}) {{ {" ".join(steps)} }}""")
    onnx.save(onnx.shape_inference.infer_shapes(model), path)


if __name__ == "__main__":
    main()
