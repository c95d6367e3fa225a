"""bert-base-cased at 1 x 128 tokens on the CPU, beside optimum's exports on bare onnxruntime.

Run it with the Python of a venv that has zoo and its extras.
"""

import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
from harness import ROOT, optimum_cli, parser_with_optimum, prepare, report
from tokenizers import Tokenizer

from zoo import Zoo

MODEL = "google-bert/bert-base-cased"
TOKENS = 128
# O4 is for GPUs.
LEVELS = {"plain": (), "O2": ("--optimize", "O2"), "O3": ("--optimize", "O3")}
CALLS_IN_A_TURN = 4
TUNING_SECONDS_BEFORE = 210
FAST_LOW_PRECISION = {"avx512_vnni", "avx_vnni", "avx512_bf16", "amx_bf16"}

Call = Callable[[], np.ndarray]


def main() -> None:
    parser = parser_with_optimum(__doc__, rounds=30)
    parser.add_argument("--exports", type=Path, help="a folder that keeps optimum's exports")
    options = parser.parse_args()
    optimum = optimum_cli(options.optimum_venv.absolute())
    with tempfile.TemporaryDirectory() as folder:
        exports = (options.exports or Path(folder)).absolute()
        prepare(Path(folder))
        graphs = {level: exported(optimum, exports, level) for level in LEVELS}
        compare(graphs, options.rounds)


def exported(optimum: Path, folder: Path, level: str) -> Path:
    if not (graph := folder / level / "model.onnx").exists():
        command = [optimum, "export", "onnx", "-m", MODEL, "--task", "fill-mask", *LEVELS[level]]
        subprocess.run([*command, graph.parent], check=True, capture_output=True)
    return graph


def compare(peers: Mapping[str, Path], rounds: int) -> None:
    zoo = Zoo()
    model = zoo.import_model(MODEL, task="fill-mask")
    start = time.perf_counter()
    tuned = zoo.tune(model, dims={"batch": 1, "sequence": TOKENS}).model
    tuning = time.perf_counter() - start
    print(f"tuned: {' '.join(tuned.passes)} on {tuned.backend}, {tuned.verification.status}\n")
    inputs = real_text(model.assets)

    def in_a_session(name: str) -> Call:
        session = zoo.session(name)
        return lambda: session.run(inputs)["logits"]

    calls = {level: on_bare_onnxruntime(graph, inputs) for level, graph in peers.items()}
    calls["bare"] = on_bare_onnxruntime(Path(model.graphs[0].path), inputs)
    calls |= {"as imported": in_a_session(model.name), "tuned": in_a_session(tuned.name)}
    if tuned.verification.status != "verified":
        exact = zoo.tune(model, backends=["onnxruntime"], floor=1).model
        assert exact.verification.status == "verified"
        print(f"tuned with no loss: {' '.join(exact.passes)}\n")
    calls["exact"] = in_a_session(tuned.name)  # The name now means the later tuning.
    expected = calls["plain"]()
    cosines = {name: cosine(expected, call()) for name, call in calls.items()}
    turns = interleaved(calls, rounds)
    for name in calls:
        print(f"{name:12} {1e3 * statistics.median(turns[name]):6.1f} ms  {cosines[name]:.5f}")
    assert min(cosines.values()) >= 0.999, "a contender gives other numbers"

    def row(measure: str, own: str, peer: str, target: float) -> None:
        ratio = statistics.median(p / o for o, p in zip(turns[own], turns[peer], strict=True))
        report(measure, f"against {peer}", ratio, f"at least {target:.3g}", ratio >= target)

    best = min(peers, key=lambda level: statistics.median(turns[level]))
    modern = not FAST_LOW_PRECISION.isdisjoint(Path("/proc/cpuinfo").read_text().split())
    print()
    row("float32, as imported", "as imported", best, 1.05)
    row("float32, tuned", "exact", best, 1.05)
    row(
        f"Tuned, on {'a newer' if modern else 'an older'} CPU",
        "tuned",
        "plain",
        1.8 if modern else 1.15,
    )
    row("Zoo.session", "as imported", "bare", 1 / 1.05)
    share = tuning / TUNING_SECONDS_BEFORE
    report(
        "zoo tune",
        f"{tuning:.0f} s, from {TUNING_SECONDS_BEFORE}",
        share,
        "at most 0.33",
        share <= 1 / 3,
    )


def real_text(assets: Path) -> dict[str, np.ndarray]:
    """Prose that tuning has never seen: the start of the project's licence."""
    tokenizer = Tokenizer.from_file(str(assets / "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    ids = np.array([tokenizer.encode((ROOT / "LICENSE").read_text()).ids])
    assert ids.shape == (1, TOKENS)
    return {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def on_bare_onnxruntime(graph: Path, inputs: Mapping[str, np.ndarray]) -> Call:
    import onnxruntime  # After zoo, which turns its telemetry off.

    run = partial(onnxruntime.InferenceSession(graph).run, ["logits"], inputs)
    return lambda: run()[0]


def interleaved(calls: Mapping[str, Call], rounds: int) -> dict[str, list[float]]:
    """The median of each turn. A turn's first call meets the last contender's spinning threads."""
    turns: dict[str, list[float]] = {name: [] for name in calls}
    order = np.random.default_rng(0)
    for _ in range(rounds):
        for name in order.permutation(list(calls)):
            calls[name]()
            turns[name].append(
                statistics.median(seconds(calls[name]) for _ in range(CALLS_IN_A_TURN))
            )
    return turns


def seconds(call: Call) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def cosine(left: np.ndarray, right: np.ndarray) -> float:
    left, right = left.ravel().astype(float), right.ravel().astype(float)
    return float(left @ right / np.linalg.norm(left) / np.linalg.norm(right))


if __name__ == "__main__":
    main()
