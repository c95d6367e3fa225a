"""What Python adds to each token of SmolLM2-135M-Instruct, with a backend that takes no time."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo import Zoo
from zoo._runtime.predictor import Predictor

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOCABULARY, TOKENS, STRETCH = 49_152, 4000, 500
SAMPLING = {"do_sample": True, "temperature": 0.7, "top_p": 0.9, "seed": 0}
SETTINGS: dict[str, dict[str, Any]] = {
    "greedy": {},
    "sampling": SAMPLING,
    "sampling with penalties and a stop string": SAMPLING
    | {"repetition_penalty": 1.1, "no_repeat_ngram_size": 3, "stop_strings": "The end."},
    "sampling with top_k=0": SAMPLING | {"top_k": 0},
}


def main(home: Path) -> None:
    model = Zoo(home=home).import_model(MODEL, verify=False)
    logits = np.random.default_rng(0).normal(0, 3, (16, 1, 1, VOCABULARY)).astype(np.float32)
    cache = {info.name: np.zeros((1, 1, 1, 1), np.float32) for info in model.graphs[0].outputs}
    moments: list[float] = []

    def run(graph: str, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        moments.append(time.process_time())
        return cache | {"logits": logits[len(moments) % len(logits)]}

    predictor = Predictor(model, run)
    for name, settings in SETTINGS.items():
        moments.clear()
        lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        predictor.predict(text="Go on.", on_text=lambda _: None, **lengths, **settings)
        steps = np.diff(moments) * 1000
        first, last = np.median(steps[:STRETCH]), np.median(steps[-STRETCH:])
        print(f"{name}: {first:.3f} ms a token at first, {last:.3f} ms after {TOKENS - STRETCH:,}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
