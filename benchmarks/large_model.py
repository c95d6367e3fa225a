"""How time and memory grow with the weights: a BERT over 2 GB, beside one a tenth of its size.

Its table of words alone is past protobuf's limit of 2 GB. The proof is a bundle, computed here in
numpy. Run it with the Python of a venv that has zoo. It needs 12 GB of disk under TMPDIR.

With --through-torch it measures one thing: the memory that the `transformers` importer needs for
a seeded Qwen3-0.6B, beyond what transformers itself needs.
"""

import argparse
import json
import math
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import ZOO, Cost, peak_of_tree, prepare, report, timed
from safetensors.numpy import save_file

HEADS, POSITIONS, WORDS, GROWTH = 16, 64, 53_000, 10
Weights = dict[str, np.ndarray]

SAVE_QWEN = """
import torch, transformers
torch.manual_seed(0)
config = transformers.Qwen3Config(
    hidden_size=1024, intermediate_size=3072, num_hidden_layers=28, num_attention_heads=16,
    num_key_value_heads=8, max_position_embeddings=40960, tie_word_embeddings=True,
)
transformers.Qwen3ForCausalLM(config).save_pretrained("qwen")
"""
# Weights are mapped, and take no memory until one call has read them.
LOAD_QWEN = """
import torch, transformers
with torch.no_grad():
    transformers.AutoModelForCausalLM.from_pretrained("qwen")(torch.tensor([[1]]))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--width", type=int, default=1024, help="less for a quick trial")
    parser.add_argument("--backend", action="append", help="default: onnxruntime and reference")
    parser.add_argument("--through-torch", action="store_true", help="needs the `torch` extra")
    options = parser.parse_args()
    backends = options.backend or ["onnxruntime", "reference"]
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        if options.through_torch:
            through_torch()
            return
        small, large = (journey(scale, options.width, backends) for scale in (1, GROWTH))
    for step, cost in large.items():
        figures = f"{cost.seconds:.1f} s and {small[step].seconds:.1f} s"
        in_step(f"{step}, time", figures, cost.seconds / small[step].seconds)
        figures = f"{cost.peak_bytes / 1e9:.2f} GB and {small[step].peak_bytes / 1e9:.2f} GB"
        in_step(f"{step}, peak memory", figures, cost.peak_bytes / small[step].peak_bytes)


def through_torch() -> None:
    subprocess.run([sys.executable, "-c", SAVE_QWEN], check=True, capture_output=True)
    weights = sum(file.stat().st_size for file in Path("qwen").glob("*.safetensors"))
    own = peak_of_tree([sys.executable, "-c", LOAD_QWEN])
    whole = peak_of_tree([ZOO, "import", "./qwen", "--importer", "transformers"])
    shown = subprocess.run([ZOO, "show", "qwen", "--json"], capture_output=True, check=True)
    model = json.loads(shown.stdout)
    require("the import", model["verification"], "verified")
    print(f"{weights / 1e9:.2f} GB of weights, by {model['graphs'][0]['route']}")
    figures, ratio = f"{whole / 1e9:.2f} GB and {own / 1e9:.2f} GB", (whole - own) / weights
    report("beyond transformers, by weights", figures, ratio, "at most 1.5", ratio <= 1.5)


def in_step(measure: str, figures: str, ratio: float) -> None:
    report(measure, figures, ratio, f"at most {GROWTH}", ratio <= GROWTH)


def journey(scale: int, width: int, backends: list[str]) -> dict[str, Cost]:
    size = write_checkpoint(Path("bert"), scale, width)
    print(f"{size / 1e9:.2f} GB of weights", flush=True)
    costs = {"import": timed([ZOO, "import", "./bert", "--bundle", "io.npz"], memory=True)}
    shown = subprocess.run([ZOO, "show", "bert", "--json"], capture_output=True, check=True)
    require("the import", json.loads(shown.stdout)["verification"], "verified")
    shutil.rmtree("bert")
    flags = [f"--backend={backend}" for backend in backends]
    costs["coverage"] = timed([ZOO, "coverage", "report", *flags, "-o", "r.json"], memory=True)
    costs["export"] = timed([ZOO, "export", "bert", "-o", "exported"], memory=True)
    for backend, result in json.loads(Path("r.json").read_text())["models"][0]["results"].items():
        require(backend, result, "ok")
    for folder in ("store", "exported"):
        shutil.rmtree(folder)
    return costs


def require(what: str, result: dict[str, str], status: str) -> None:
    if result["status"] != status:
        sys.exit(f"{what} is not {status}: {result}")


def write_checkpoint(folder: Path, scale: int, width: int) -> int:
    """`scale` multiplies both the layers and the words. Gives the size of the weights."""
    folder.mkdir()
    config = {
        "model_type": "bert",
        "architectures": ["BertModel"],
        "vocab_size": WORDS * scale,
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_hidden_layers": scale,
        "num_attention_heads": HEADS,
        "max_position_embeddings": POSITIONS,
    }
    (folder / "config.json").write_text(json.dumps(config))
    weights = seeded_weights(scale, width)
    save_file(weights, folder / "model.safetensors")
    # The last words lie past the offset that 32 bits can hold.
    ids = np.linspace(1, WORDS * scale - 1, 16).astype(np.int64).reshape(2, 8)
    np.savez(
        "io.npz",
        input_ids=ids,
        attention_mask=np.ones_like(ids),
        token_type_ids=np.zeros_like(ids),
        last_hidden_state=bert(weights, ids, scale).astype(np.float32),
    )
    return sum(weight.nbytes for weight in weights.values())


def seeded_weights(layers: int, width: int) -> Weights:
    random, weights = np.random.default_rng(0), {}

    def add(name: str, *shape: int, around: float = 0.0) -> None:
        weights[name] = values = random.random(shape, np.float32)
        values -= 0.5
        values *= 3 / math.sqrt(shape[-1])
        values += around

    def add_norm(name: str) -> None:
        add(f"{name}.LayerNorm.weight", width, around=1)
        add(f"{name}.LayerNorm.bias", width)

    for name, rows in {"word": WORDS * layers, "position": POSITIONS, "token_type": 2}.items():
        add(f"embeddings.{name}_embeddings.weight", rows, width)
    add_norm("embeddings")
    square = [f"attention.{name}" for name in ("self.query", "self.key", "self.value")]
    shapes = dict.fromkeys([*square, "attention.output.dense"], (width, width))
    shapes |= {"intermediate.dense": (4 * width, width), "output.dense": (width, 4 * width)}
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        for name, shape in shapes.items():
            add(f"{layer}.{name}.weight", *shape)
            add(f"{layer}.{name}.bias", shape[0])
        add_norm(f"{layer}.attention.output")
        add_norm(f"{layer}.output")
    return weights


def bert(weights: Weights, ids: np.ndarray, layers: int) -> np.ndarray:
    def dense(x: np.ndarray, name: str) -> np.ndarray:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(x: np.ndarray, name: str) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-12)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    rows = {"word": ids, "position": np.arange(ids.shape[1]), "token_type": 0}
    embedded = sum(weights[f"embeddings.{k}_embeddings.weight"][at] for k, at in rows.items())
    x = norm(embedded.astype(np.float64), "embeddings")
    for layer in (f"encoder.layer.{number}" for number in range(layers)):
        query, key, value = (
            dense(x, f"{layer}.attention.self.{name}").reshape(*ids.shape, HEADS, -1)
            for name in ("query", "key", "value")
        )
        scores = np.exp(np.einsum("bqhd,bkhd->bhqk", query, key) / math.sqrt(key.shape[-1]))
        mixed = np.einsum("bhqk,bkhd->bqhd", scores / scores.sum(-1, keepdims=True), value)
        attended = dense(mixed.reshape(x.shape), f"{layer}.attention.output.dense")
        x = norm(x + attended, f"{layer}.attention.output")
        inner = dense(x, f"{layer}.intermediate.dense")
        inner *= (1 + np.vectorize(math.erf)(inner / math.sqrt(2))) / 2
        x = norm(x + dense(inner, f"{layer}.output.dense"), f"{layer}.output")
    return x


if __name__ == "__main__":
    main()
