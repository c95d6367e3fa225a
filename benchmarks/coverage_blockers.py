"""What finding a blocker adds to a coverage report, in CPU seconds of the whole process tree."""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import onnx
from harness import ZOO, cpu_seconds, prepare
from huggingface_hub import hf_hub_download

VOICE = ("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")

# Each takes x to y in the middle of a chain. onnxruntime has no Erf or NonZero for double.
NO_BLOCKER = "y = Tanh (x)"
BLOCKERS = {
    "an unknown operator": "y = acme.Mystery (x)",
    "a type that no pass mends": "d = Cast <to = 11> (x)  e = Erf (d)  y = Cast <to = 1> (e)",
    "a type that a pass mends": """d = Cast <to = 11> (x)  i = NonZero (d)  f = Cast <to = 1> (i)
        m = ReduceMax (f)  y = Add (x, m)""",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other-zoo", type=Path, help="the zoo command of another release")
    parser.add_argument("--nodes", type=int, default=50_000)
    options = parser.parse_args()
    other = options.other_zoo and str(options.other_zoo.absolute())
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        chain = write_chain(options.nodes, NO_BLOCKER)
        clear = measure(f"{options.nodes:,} nodes, no blocker", chain, "onnxruntime", other)
        for name, middle in BLOCKERS.items():
            chain = write_chain(options.nodes, middle)
            measure(f"  with {name}", chain, "onnxruntime", other, clear)
        voice = shutil.copy(hf_hub_download(*VOICE), "voice.onnx")
        measure("A Piper voice on tract", voice, "tract", other)


def measure(
    title: str, model: str, backend: str, other: str | None, clear: float | None = None
) -> float:
    seconds, found = first_report(ZOO, model, backend)
    line = f"{title:34} {seconds:6.1f} s"
    if clear:
        line += f", {seconds / clear:.2f} times that with none"
    if other:
        theirs, they_found = first_report(other, model, backend)
        same = "the same findings" if found == they_found else "OTHER FINDINGS"
        line += f"; the other zoo {theirs:.1f} s, {theirs / seconds:.1f} times as long, {same}"
    print(line, flush=True)
    return seconds


def first_report(zoo: str, model: str, backend: str) -> tuple[float, object]:
    """Its CPU seconds, and the model's status and fix with each operator's status and nodes."""
    shutil.rmtree(os.environ["ZOO_HOME"], ignore_errors=True)
    seconds, output = cpu_seconds(
        [zoo, "coverage", "report", model, "--backend", backend, "--json"]
    )
    (row,) = json.loads(output)["models"]
    result, cells = row["results"][backend], [op["results"][backend] for op in row["operators"]]
    found = result["status"], result["fix"], [(cell["status"], cell["nodes"]) for cell in cells]
    return seconds, found


def write_chain(nodes: int, middle: str) -> str:
    """Alternate Mul and Tanh nodes, with `middle` halfway."""

    def half(name: str, first: str, last: str) -> str:
        values = [first, *(f"{name}{n}" for n in range(1, nodes // 2)), last]
        return " ".join(
            f"{values[n + 1]} = " + (f"Tanh ({value})" if n % 2 else f"Mul ({value}, k)")
            for n, value in enumerate(values[:-1])
        )

    text = f"""<ir_version: 8, opset_import: ["": 17, "acme": 1]>
        g (float[N, 8] start) => (float[N, 8] end) <float k = {{1.01}}> {{
            {half("a", "start", "x")} {middle} {half("b", "y", "end")}
        }}"""
    onnx.save(onnx.parser.parse_model(text), "chain.onnx")
    return "chain.onnx"


if __name__ == "__main__":
    main()
