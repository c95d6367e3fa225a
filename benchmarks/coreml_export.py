"""From the checkpoint of distilbert-base-uncased to an unchecked package, beside coremltools.

Run it with the Python of a venv that has zoo and its `coreml` extra.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

from harness import ROOT, ZOO, Cost, medians, peer_venv, prepare, report, timed

MODEL = "distilbert/distilbert-base-uncased"
# 9.0 cannot convert the models of transformers 5.
PEER_REQUIREMENTS = ("coremltools==9.1.dev1", "transformers")
PEER = f"""
import coremltools as ct, numpy as np, torch, transformers

class Logits(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.model = transformers.AutoModelForMaskedLM.from_pretrained("{MODEL}")

    def forward(self, input_ids, attention_mask):
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits

ones = torch.ones(1, 128, dtype=torch.int64)
with torch.no_grad():
    traced = torch.jit.trace(Logits().eval(), (ones, ones.clone()), check_trace=False)
names = ("input_ids", "attention_mask")
inputs = [ct.TensorType(name=name, shape=(1, 128), dtype=np.int32) for name in names]
ct.convert(
    traced, inputs=inputs, minimum_deployment_target=ct.target.iOS16, skip_model_load=True
).save("peer.mlpackage")
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-venv", type=Path, default=ROOT / ".venv-coremltools")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python = peer_venv(options.peer_venv.absolute(), *PEER_REQUIREMENTS) / "python"
    with tempfile.TemporaryDirectory() as folder:
        prepare(Path(folder))
        compare(python, options.rounds)


def with_zoo(*, memory: bool = False) -> Cost:
    for folder in ("store", "out"):
        shutil.rmtree(folder, ignore_errors=True)
    commands = (
        [ZOO, "import", MODEL, "--task", "fill-mask", "--no-verify"],
        [ZOO, "export", MODEL, "--to", "coreml", "-o", "out", "--no-verify"],
    )
    costs = [timed(command, memory=memory) for command in commands]
    return Cost(sum(cost.seconds for cost in costs), max(cost.peak_bytes for cost in costs))


def compare(python: Path, rounds: int) -> None:
    def with_peer(*, memory: bool = False) -> Cost:
        shutil.rmtree("peer.mlpackage", ignore_errors=True)
        return timed([python, "-c", PEER], memory=memory)

    own, peer = medians({"zoo": with_zoo, "peer": with_peer}, rounds).values()
    report(
        "Time to a package", f"{own:.2f} s, peer {peer:.2f} s", own / peer, "under 1", own < peer
    )
    own, peer = (contender(memory=True).peak_bytes / 1e6 for contender in (with_zoo, with_peer))
    report("Peak memory", f"{own:.0f} MB, peer {peer:.0f} MB", own / peer, "under 1", own < peer)


if __name__ == "__main__":
    main()
