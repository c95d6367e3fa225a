"""CPU seconds of a seeded mixture of experts, for a prompt and for each new token.

Run it with the Python of each release that is to be compared.
"""

import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers

from zoo import Zoo

_PROMPT, _STEPS = 64, 32
_CONFIG = transformers.Qwen3MoeConfig(
    vocab_size=1000,
    hidden_size=512,
    moe_intermediate_size=256,
    num_experts=64,
    num_experts_per_tok=4,
    num_hidden_layers=2,
    num_attention_heads=8,
    num_key_value_heads=2,
    max_position_embeddings=128,
)


def measure(path: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    names = [info.name for info in session.get_inputs()]
    past = [np.zeros((1, i.shape[1], 0, i.shape[3]), np.float32) for i in session.get_inputs()[2:]]
    random, total, seconds = np.random.default_rng(0), 0, []
    for length in (_PROMPT, *[1] * _STEPS):
        total += length
        inputs = [random.integers(0, 1000, (1, length)), np.ones((1, total), np.int64), *past]
        start = time.process_time()
        _, *past = session.run(None, dict(zip(names, inputs, strict=True)))
        seconds.append(time.process_time() - start)
    print(f"{seconds[0] * 1000:.0f} ms for a prompt of {_PROMPT} tokens")
    print(f"{np.median(seconds[1:]) * 1000:.2f} ms for a new token")


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as folder:
        transformers.Qwen3MoeForCausalLM(_CONFIG).save_pretrained(Path(folder, "experts"))
        model = Zoo(home=Path(folder, "home")).import_model(Path(folder, "experts"), verify=False)
        measure(model.graphs[0].path)


if __name__ == "__main__":
    main()
