"""Importing many tiny ONNX files, and then again, in CPU seconds of the whole process tree."""

import argparse
import json
import os
import shutil
import tempfile
from pathlib import Path

import onnx.parser
from harness import ZOO, cpu_seconds, prepare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other-zoo", type=Path, help="the zoo command of another release")
    parser.add_argument("--models", type=int, default=100)
    options = parser.parse_args()
    other = options.other_zoo and str(options.other_zoo.absolute())
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        write_project(options.models)
        own, theirs = twice(ZOO), twice(other) if other else None
        for step, title in enumerate([f"{options.models} files", "The same again"]):
            line = f"{title:16} {own[step]:6.1f} s"
            if theirs:
                ratio = theirs[step] / own[step]
                line += f"; the other zoo {theirs[step]:.1f} s, {ratio:.1f} times as long"
            print(line)


def twice(zoo: str) -> list[float]:
    shutil.rmtree(os.environ["ZOO_HOME"], ignore_errors=True)
    runs = [cpu_seconds([zoo, "import", "--all", "--json"]) for _ in range(2)]
    for _, output in runs:
        statuses = {model["verification"]["status"] for model in json.loads(output)["models"]}
        if statuses != {"verified"}:
            raise SystemExit(f"{zoo} left models {', '.join(statuses)}")
    return [seconds for seconds, _ in runs]


def write_project(models: int) -> None:
    """Each file has a factor of its own, so that no build can stand for another."""
    Path("files").mkdir()
    for number in range(models):
        text = f"""<ir_version: 8, opset_import: ["": 17]>
            g (float[N, 4] x) => (float[N, 4] y) <float k = {{{number + 2}}}>
            {{ y = Mul (x, k) }}"""
        onnx.save(onnx.parser.parse_model(text), f"files/m{number}.onnx")
    entries = "".join(f"  m{number}: ./files/m{number}.onnx\n" for number in range(models))
    Path("zoo.yaml").write_text(f"models:\n{entries}")


if __name__ == "__main__":
    main()
