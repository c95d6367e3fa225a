"""What a coverage report and `zoo diff` cost, on bert-base-cased and on growing graphs."""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import onnx
from harness import ROOT, ZOO, Cost, medians, prepare, report, timed

MODEL = "bert-base-cased"
BACKEND = ("--backend", "onnxruntime")

# What someone would write to load the model and run the same cases, with no comparison.
BARE = """
import pathlib, sys, onnx, onnxruntime
session = onnxruntime.InferenceSession(sys.argv[1])
for case in pathlib.Path(sys.argv[2]).rglob("test_data_set_*"):
    tensors = map(onnx.load_tensor, case.glob("input_*.pb"))
    session.run(None, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in tensors})
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        compare_with_a_bare_run(rounds)
        compare_sizes(rounds)
        count_diff_runs(Path(folder))


def zoo_json(*arguments: str) -> dict:
    return json.loads(subprocess.run([ZOO, *arguments, "--json"], capture_output=True).stdout)


def first_report(*arguments: str) -> Cost:
    shutil.rmtree("store/cache", ignore_errors=True)
    return timed([ZOO, "coverage", "report", *arguments])


def compare_with_a_bare_run(rounds: int) -> None:
    graph = zoo_json("import", MODEL)["models"][0]["graphs"][0]["path"]
    contenders = {
        "bare": lambda: timed([sys.executable, "-c", BARE, graph, "store"]),
        "first": lambda: first_report(MODEL, *BACKEND),
        "again": lambda: timed([ZOO, "coverage", "report", MODEL, *BACKEND]),
    }
    bare, first, again = medians(contenders, rounds).values()
    figures = f"{first:.2f} s, bare {bare:.2f} s"
    report("First report", figures, first / bare, "at most 2", first <= 2 * bare)
    report("The same again", f"{again:.3f} s", again / first, "under 0.1", again < first / 10)


def write_chain(path: str, nodes: int, factor: int = 1) -> str:
    """Alternate Mul and Tanh nodes, called n0, n1 and so on."""
    steps = (
        f"[n{n}] v{n + 1} = " + (f"Tanh (v{n})" if n % 2 else f"Mul (v{n}, k)")
        for n in range(nodes)
    )
    text = f"""<ir_version: 8, opset_import: ["" : 17]>
        g (float[N, 8] v0) => (float[N, 8] v{nodes}) <float k = {{{1 + factor / 100}}}> {{
            {" ".join(steps)}
        }}"""
    onnx.save(onnx.parser.parse_model(text), path)
    return path


def compare_sizes(rounds: int) -> None:
    small, large = (write_chain(f"chain-{nodes}.onnx", nodes) for nodes in (1_000, 10_000))
    names = [write_chain(f"model-{n}.onnx", 100, factor=n).removesuffix(".onnx") for n in range(30)]
    timed([ZOO, "import", *(f"{name}.onnx" for name in names)])
    pairs = {
        "10,000 nodes against 1,000": ([small], [large]),
        "30 models against 3": (names[:3], names),
    }
    for measure, (few, many) in pairs.items():
        contenders = {
            "few": lambda few=few: first_report(*few, *BACKEND),
            "many": lambda many=many: first_report(*many, *BACKEND),
        }
        short, long = medians(contenders, rounds).values()
        figures = f"{long:.2f} s and {short:.2f} s"
        report(measure, figures, long / short, "at most 10", long <= 10 * short)


def count_diff_runs(site: Path) -> None:
    """On the tests' backend that is 5% wrong at one node."""
    sys.path.insert(0, str(ROOT / "tests"))
    from support.command_line import install_plugin
    from support.faulty_backends import SOURCE

    os.environ.update(install_plugin(site / "site", "faulty_backend", SOURCE))
    for nodes in (100, 1_000, 10_000):
        faulty = f"n{nodes - 3}"
        file = write_chain("diffed.onnx", nodes)
        found = zoo_json("diff", file, "--backend", f"faulty:skew={faulty}")
        if found["node"]["name"] != faulty:
            sys.exit(f"the fault is at {faulty}, not at {found['node']}")
        share = found["runs"] / math.log2(nodes)
        measure = f"diff runs over log2({nodes})"
        report(measure, f"{found['runs']} runs", share, "under 2", share < 2)


if __name__ == "__main__":
    main()
