"""microsoft/resnet-50 in int8 beside float32: its speed, and its classes on unseen pictures.

It is calibrated on the photographs that ship with zoo, so `--pictures` has to hold others.
"""

import argparse
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from cpu_speed import interleaved
from harness import prepare, report

from zoo import Zoo

MODEL = "microsoft/resnet-50"
CONFIDENT = 0.5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    pictures = options.pictures.absolute()
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        compare(pictures, options.rounds)


def compare(pictures: Path, rounds: int) -> None:
    zoo = Zoo()
    exact = zoo.import_model(MODEL)
    models = {"float32": exact, "int8": zoo.import_model(exact, dtype="int8")}
    sessions = {name: zoo.session(model.name) for name, model in models.items()}
    inputs = {"pixel_values": np.random.default_rng(0).standard_normal((1, 3, 224, 224), "f")}
    turns = interleaved({name: partial(s.run, inputs) for name, s in sessions.items()}, rounds)
    for name, model in models.items():
        print(f"{name:8} {1e3 * statistics.median(turns[name]):6.1f} ms {model.size / 1e6:6.1f} MB")

    best = ([ranking[0] for ranking in each.predict_many(pictures)] for each in sessions.values())
    pairs = list(zip(*best, strict=True))
    same = [a["label"] == b["label"] for a, b in pairs]
    sure = [a["label"] == b["label"] for a, b in pairs if a["score"] > CONFIDENT]
    print(f"the same class on {sum(same)} of all {len(same)} pictures\n")
    ratio = statistics.median(a / b for a, b in zip(*turns.values(), strict=True))
    report("resnet-50 in int8", "against float32", ratio, "at least 1.3", ratio >= 1.3)
    share, counts = statistics.fmean(sure), f"{sum(sure)} of {len(sure)} pictures"
    report(f"Same class, above {CONFIDENT}", counts, share, "at least 0.95", share >= 0.95)


if __name__ == "__main__":
    main()
