"""Tokens a second from SmolLM2-135M-Instruct, beside onnxruntime-genai, which has to be installed.

Both write 64 tokens greedily after the same prompt, in turns. Reading the prompt is not counted.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime_genai as genai

from zoo import Session, Zoo
from zoo_plugins.tasks.samples.texts import text_of

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NEW_TOKENS = 64
PROMPTS = (40, 1000)
PRECISIONS = {"int4": "int4", "float32": "fp32"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--folder", type=Path, help="Keep the models here, for another run.")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        zoo = Zoo(home=folder / "store")
        for dtype, precision in PRECISIONS.items():
            peer = genai.Model(str(built_by_genai(folder, precision)))
            with zoo.session(zoo.import_model(MODEL, dtype=dtype)) as session:
                for length in PROMPTS:
                    tokenizer = genai.Tokenizer(peer)
                    ids = tokenizer.encode(text_of(length))[:length]
                    own, other = in_turns(
                        partial(zoo_speed, session, tokenizer.decode(ids)),
                        partial(genai_speed, peer, ids),
                        options.rounds,
                    )
                    figures = f"{own:.0f} tokens a second, genai {other:.0f}"
                    print(f"{dtype} after {length} tokens: {figures}: {own / other:.2f}")


def built_by_genai(folder: Path, precision: str) -> Path:
    if not (built := folder / f"genai-{precision}").exists():
        builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", MODEL]
        places = ["-o", str(built), "-c", str(folder / "cache")]
        settings = ["-p", precision, "-e", "cpu", "--extra_options", "hf_token=false"]
        subprocess.run([*builder, *places, *settings], check=True, capture_output=True)
    return built


def in_turns(own: Callable[[], float], other: Callable[[], float], rounds: int) -> list[float]:
    speeds = [(own(), other()) for _ in range(rounds + 1)][1:]
    return [statistics.median(each) for each in zip(*speeds, strict=True)]


def zoo_speed(session: Session, prompt: str) -> float:
    moments: list[float] = []
    session.predict(
        text=prompt,
        raw=True,
        do_sample=False,
        min_new_tokens=NEW_TOKENS,
        max_new_tokens=NEW_TOKENS,
        on_text=lambda _: moments.append(time.perf_counter()),
    )
    return (NEW_TOKENS - 1) / (moments[-1] - moments[0])


def genai_speed(model: genai.Model, ids: list[int]) -> float:
    settings, total = genai.GeneratorParams(model), len(ids) + NEW_TOKENS
    settings.set_search_options(do_sample=False, min_length=total, max_length=total)
    generator, moments = genai.Generator(model, settings), []
    generator.append_tokens(ids)
    for _ in range(NEW_TOKENS):
        generator.generate_next_token()
        moments.append(time.perf_counter())
    return (NEW_TOKENS - 1) / (moments[-1] - moments[0])


if __name__ == "__main__":
    main()
