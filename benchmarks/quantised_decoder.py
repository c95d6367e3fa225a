"""Size and accuracy of a language model's variants, on prose that calibration never saw.

    python benchmarks/quantised_decoder.py [NAME] [--dtype int4] [--text FILE]

The first run imports the variants, which takes some minutes. Each is held to its float32 parent at
every token, over the whole vocabulary.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
from tokenizers import Tokenizer

from zoo import Model, Zoo
from zoo.plugin import kv_cache
from zoo_plugins.tasks.samples.texts import PASSAGES

WINDOW, WINDOWS = 240, 4


def texts(files: Sequence[Path]) -> dict[str, str]:
    if files:
        return {file.name: file.read_text("utf-8") for file in files}
    manual = " ".join(topics["execmodel"].replace("*", "").replace("=", "").split())
    return {"the sample passages": "\n\n".join(PASSAGES), "Python's manual": manual}


def log_chances(zoo: Zoo, model: Model, rows: Sequence[list[int]]) -> Iterator[np.ndarray]:
    graph = model.graphs[0]
    with zoo.session(model.name) as session:
        for row in rows:
            ids = np.array([row])
            known = {"input_ids": ids, "attention_mask": np.ones_like(ids)}
            known["position_ids"] = np.arange(len(row))[None]
            feed = {info.name: known[info.name] for info in graph.inputs if info.name in known}
            logits = session.run(feed | kv_cache.empty_cache(graph, 1))["logits"][0]
            logits = logits - logits.max(axis=1, keepdims=True)
            yield logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", nargs="?", default="SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", action="append")
    parser.add_argument("--text", action="append", type=Path, default=[])
    arguments, zoo = parser.parse_args(), Zoo()
    parent = zoo.import_model(arguments.name)
    dtypes = arguments.dtype or ["int8", "int4"]
    variants = [zoo.import_model(arguments.name, dtype=dtype) for dtype in dtypes]
    tokenizer = Tokenizer.from_file(str(parent.assets / "tokenizer.json"))
    print("| Model | MB | Text | Tokens | Same next token | Mean KL |\n|---|---|---|---|---|---|")
    for title, text in texts(arguments.text).items():
        ids = tokenizer.encode(text).ids[: WINDOW * WINDOWS]
        rows = [ids[start : start + WINDOW] for start in range(0, len(ids), WINDOW)]
        ours = np.concatenate([*log_chances(zoo, parent, rows)])
        for variant in variants:
            theirs = np.concatenate([*log_chances(zoo, variant, rows)])
            same = np.mean(ours.argmax(axis=1) == theirs.argmax(axis=1))
            divergence = (np.exp(ours) * (ours - theirs)).sum(axis=1).mean()
            cells = f"{variant.name} | {variant.size / 1e6:.1f} | {title} | {len(ids)}"
            print(f"| {cells} | {same:.1%} | {divergence:.4f} |")


if __name__ == "__main__":
    main()
