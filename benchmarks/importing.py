"""Importing bert-base-cased for fill-mask, beside `optimum-cli export onnx`.

Run it with the Python of a venv that has zoo and its `torch` extra.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from harness import ZOO, Cost, medians, optimum_cli, parser_with_optimum, prepare, report, timed
from huggingface_hub import hf_hub_download

MODEL = "google-bert/bert-base-cased"


def main() -> None:
    options = parser_with_optimum(__doc__).parse_args()
    optimum = optimum_cli(options.optimum_venv.absolute())
    weights = Path(hf_hub_download(MODEL, "model.safetensors")).stat().st_size
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        compare_imports(optimum, weights, options.rounds)
        compare_start_up(5 * options.rounds)


def fresh_import(*flags: str, memory: bool = False) -> Cost:
    shutil.rmtree("store", ignore_errors=True)
    return timed([ZOO, "import", MODEL, "--task", "fill-mask", *flags], memory=memory)


def compare_imports(optimum: Path, weights: int, rounds: int) -> None:
    def export() -> Cost:
        shutil.rmtree("optimum", ignore_errors=True)
        return timed([optimum, "export", "onnx", "-m", MODEL, "--task", "fill-mask", "optimum"])

    contenders = {
        "optimum": export,
        "Import with --no-verify": lambda: fresh_import("--no-verify"),
        "Import, verified by transformers": fresh_import,
    }
    seconds = medians(contenders, rounds)
    peer = seconds.pop("optimum")
    for (measure, own), target in zip(seconds.items(), (5, 2), strict=True):
        figures = f"{own:.2f} s, optimum {peer:.2f} s"
        report(measure, figures, peer / own, f"at least {target}", peer / own >= target)
    peak = fresh_import("--no-verify", memory=True).peak_bytes
    figures = f"{peak / 1e6:.0f} MB, weights {weights / 1e6:.0f} MB"
    report(
        "Peak memory with --no-verify", figures, peak / weights, "under 1.3", peak < 1.3 * weights
    )


def compare_start_up(rounds: int) -> None:
    fresh_import("--locked")
    seconds = medians(
        {
            "import onnx": lambda: timed([sys.executable, "-c", "import onnx"]),
            "zoo list": lambda: timed([ZOO, "list"]),
            "Locked import, already stored": lambda: timed([ZOO, "import", MODEL, "--locked"]),
        },
        rounds,
    )
    peer = seconds.pop("import onnx")
    for measure, own in seconds.items():
        report(measure, f"{own:.3f} s, onnx {peer:.3f} s", own / peer, "under 1", own < peer)


if __name__ == "__main__":
    main()
