"""A seeded BERT of bert-base-cased's size in float16 on torch-cuda, beside transformers.

Every contender takes token ids from the host's memory and leaves float32 logits there. It needs no
network. `--device cpu` runs a small model instead, to check this script: its figures mean nothing.
"""

import argparse
import copy
import statistics
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from cpu_speed import FUSIONS, TOKENS, Call, cosine, interleaved
from harness import prepare, report
from transformers import BertConfig, BertForMaskedLM

from zoo import Session, Zoo

SIZES = {
    "cuda": {"vocab_size": 28996},
    "cpu": {
        "vocab_size": 256,
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
    },
}
TARGETS = {1: 3.0, 32: 1.0}
FLOOR = 0.999
# Compiling, and capturing a CUDA graph, happen in the first few calls at a shape.
WARM_UP_CALLS = 5


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=list(SIZES), default="cuda")
    parser.add_argument("--rounds", type=int, default=20)
    options = parser.parse_args()
    device, backend = options.device, f"torch-{options.device}"
    with tempfile.TemporaryDirectory() as folder:
        info = next(info for info in Zoo().backends() if info.name == backend)
        if not info.available:
            print(f"skipped, since {backend} is unavailable: {info.detail}")
            return
        prepare(Path(folder))
        print(f"{info.device}, torch {info.version}")
        torch.manual_seed(0)
        original = BertForMaskedLM(BertConfig(**SIZES[device])).eval()
        original.save_pretrained(source := Path(folder, "bert"))
        zoo = Zoo()
        model = zoo.import_model(source, task="fill-mask")
        fused = zoo.import_model(model, passes=FUSIONS, name="fused")
        sessions = {
            label: zoo.session(
                zoo.import_model(parent, dtype="float16", device=device), backend=backend
            )
            for label, parent in {"zoo": model, "zoo, fused": fused}.items()
        }
        for batch in TARGETS:
            compare(original.to(device), sessions, batch, options.rounds)


def compare(
    original: BertForMaskedLM, sessions: Mapping[str, Session], batch: int, rounds: int
) -> None:
    ids = np.random.default_rng(batch).integers(1, original.config.vocab_size, (batch, TOKENS))
    every = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}
    inputs = {info.name: every[info.name] for info in sessions["zoo"].model.graphs[0].inputs}
    device = original.device
    half = copy.deepcopy(original).half()

    def in_torch(module: torch.nn.Module, pinned: bool = False) -> Call:
        @torch.inference_mode()
        def call() -> np.ndarray:
            tensors = {name: torch.from_numpy(value).to(device) for name, value in inputs.items()}
            logits = module(**tensors).logits.float()
            # The copy waits for the GPU.
            return torch.empty(logits.shape, pin_memory=pinned).copy_(logits).numpy()

        return call

    def in_zoo(session: Session) -> Call:
        return lambda: session.run(inputs)["logits"]

    # On the CPU its compiler would take minutes, and add nothing to the check.
    how = {"mode": "reduce-overhead"} if device.type == "cuda" else {"backend": "eager"}
    calls = {label: in_zoo(session) for label, session in sessions.items()}
    calls["eager"] = in_torch(half)
    calls["torch.compile"] = in_torch(compiled := torch.compile(half, dynamic=False, **how))
    # zoo fetches results through pinned memory. These show how much of its lead that is.
    for label, module in {"eager, pinned": half, "compile, pinned": compiled}.items():
        calls[label] = in_torch(module, pinned=device.type == "cuda")
    expected, cosines = in_torch(original)(), {}
    for label, call in list(calls.items()):
        try:
            for _ in range(WARM_UP_CALLS):
                logits = call()
        except torch._dynamo.exc.TorchDynamoException as error:  # It needs Triton and a compiler.
            print(f"{label} is left out: {str(error).strip().splitlines()[0]}")
            del calls[label]
        else:
            cosines[label] = cosine(expected, logits)
    assert all(value >= FLOOR for value in cosines.values()), f"other numbers: {cosines}"
    turns = interleaved(calls, rounds)
    print(f"\nbatch {batch}, {TOKENS} tokens")
    speedups = {
        label: statistics.median(e / own for e, own in zip(turns["eager"], times, strict=True))
        for label, times in turns.items()
    }
    for label, times in turns.items():
        milliseconds = 1e3 * statistics.median(times)
        print(f"{label:15} {milliseconds:8.2f} ms {speedups[label]:5.2f}x  {cosines[label]:.5f}")
    for label in sessions:
        ratio, target = speedups[label], TARGETS[batch]
        measure = f"{label}, float16, batch {batch}"
        report(measure, "against eager", ratio, f"at least {target:g}", ratio >= target)


if __name__ == "__main__":
    main()
