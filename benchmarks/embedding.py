"""1,000 sentences through all-MiniLM-L6-v2 beside sentence-transformers, and memory for 10,000.

Run it with the Python of a venv that has zoo and its extras.
"""

import argparse
import ast
import re
import sysconfig
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
from harness import ZOO, Cost, medians, prepare, report, timed

from zoo import Session, Zoo

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
COUNT = 1000
TARGETS = {"float32": 1.5, "int8": 2.4}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    texts = list(islice(sentences(), COUNT))
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        names = {
            "float32": Zoo().import_model(MODEL, verify=False).name,
            "int8": Zoo().import_model(MODEL, dtype="int8", verify=False).name,
        }
        compare_speed(names, texts, rounds)
        compare_memory(names["int8"], texts)


def sentences() -> Iterator[str]:
    """Prose that every machine has: the docstrings of Python's own library."""
    seen = set()
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
                prose = " ".join((ast.get_docstring(node) or "").split())
                for sentence in re.split(r"(?<=\.) (?=[A-Z])", prose):
                    if re.fullmatch(r"[A-Z][\w ,;'-]{20,300}\.", sentence) and sentence not in seen:
                        seen.add(sentence)
                        yield sentence


def compare_speed(names: dict[str, str], texts: list[str], rounds: int) -> None:
    from sentence_transformers import SentenceTransformer

    def embed(session: Session) -> np.ndarray:
        return np.array(list(session.predict_many(texts)), np.float32)

    calls = {dtype: partial(embed, Zoo().session(name)) for dtype, name in names.items()}
    calls["peer"] = partial(SentenceTransformer(MODEL, device="cpu").encode, texts)
    vectors: dict[str, np.ndarray] = {}

    def cost(name: str, call: Callable[[], np.ndarray]) -> Cost:
        start = time.perf_counter()
        vectors[name] = call()
        return Cost(time.perf_counter() - start)

    seconds = medians({name: partial(cost, name, call) for name, call in calls.items()}, rounds)
    for dtype, target in TARGETS.items():
        ratio = seconds["peer"] / seconds[dtype]
        figures = f"{seconds[dtype]:.2f} s and {seconds['peer']:.2f} s"
        report(
            f"{len(texts):,} sentences, {dtype}", figures, ratio, f"{target} times", ratio >= target
        )
        print(f"  least cosine to the peer: {(vectors[dtype] * vectors['peer']).sum(1).min():.6f}")


def compare_memory(name: str, texts: list[str]) -> None:
    peaks = []
    for times in (1, 10):
        Path("texts.txt").write_text("\n".join(texts * times))
        command = [ZOO, "run", name, "--data", "texts.txt", "-o", f"{times}.npy"]
        peaks.append(timed(command, memory=True).peak_bytes / 1e6)
    ratio = peaks[1] / peaks[0]
    figures = f"{peaks[1]:.0f} MB and {peaks[0]:.0f} MB"
    report("peak memory, ten times the items", figures, ratio, "at most 1.2", ratio <= 1.2)


if __name__ == "__main__":
    main()
