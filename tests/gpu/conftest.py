"""Seeded models of full size on a real GPU. With ZOO_TEST_DEVICE=cpu, small ones on the CPU."""

import os
from dataclasses import dataclass
from functools import cache

import numpy as np
import pytest

from zoo import Model, Zoo

DEVICE = os.environ.get("ZOO_TEST_DEVICE", "cuda")
BACKENDS = {
    "cuda": ["torch-cuda", "onnxruntime-cuda", "onnxruntime-webgpu"],
    "cpu": ["torch-cpu", "onnxruntime"],
}[DEVICE]
_NARROW = {"vocab_size": 256, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
# The class, its task, and what makes it small. The default configs are those of the real models.
FAMILIES = {
    "bert": ("BertForMaskedLM", "fill-mask", _NARROW | {"intermediate_size": 64}),
    "gpt2": (
        "GPT2LMHeadModel",
        "text-generation",
        _NARROW | {"bos_token_id": 0, "eos_token_id": 0},
    ),
    "resnet": (
        "ResNetForImageClassification",
        "image-classification",
        {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]},
    ),
}


@dataclass(frozen=True)
class Seeded:
    original: object
    model: Model

    def inputs(self, seed, batch=2, length=128):
        """Text has a padded row, and a decoder an empty past."""
        random, made = np.random.default_rng(seed), {}
        for info in self.model.graphs[0].inputs:
            if info.name == "pixel_values":
                shape = [size if isinstance(size, int) else 224 for size in info.shape[1:]]
                made[info.name] = random.standard_normal((batch, *shape), np.float32)
            elif info.name == "input_ids":
                made[info.name] = random.integers(1, 256, (batch, length))
            elif info.name == "attention_mask":
                made[info.name] = np.ones((batch, length), np.int64)
                made[info.name][-1, length // 2 :] = 0
            elif info.name == "position_ids":
                made[info.name] = np.tile(np.arange(length), (batch, 1))
            elif info.name == "token_type_ids":
                made[info.name] = np.zeros((batch, length), np.int64)
            else:
                shape = [size if isinstance(size, int) else 0 for size in info.shape[1:]]
                made[info.name] = np.zeros((batch, *shape), info.dtype)
        return made

    def logits(self, inputs):
        """What transformers computes, in float32 on the CPU."""
        import torch

        tensors = {name: torch.from_numpy(value) for name, value in inputs.items() if value.size}
        with torch.inference_mode():
            return self.original(**tensors).logits.numpy()


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(scope="session")
def zoo(tmp_path_factory):
    return Zoo(home=tmp_path_factory.mktemp("gpu-store"))


@pytest.fixture(scope="session")
def backends(zoo):
    return {info.name: info for info in zoo.backends()}


@pytest.fixture(scope="session", params=BACKENDS)
def backend(request, backends):
    info = backends[request.param]
    if not info.available:
        pytest.skip(f"{info.name} is unavailable: {info.detail}")
    if info.device.startswith("software"):
        pytest.skip(f"{info.name} has no GPU, only {info.device}")
    return info.name


@pytest.fixture(scope="session")
def build(zoo, tmp_path_factory):
    @cache
    def built(family):
        import torch
        import transformers

        name, task, small = FAMILIES[family]
        kind = getattr(transformers, name)
        torch.manual_seed(0)
        config = kind.config_class(num_labels=1000, **(small if DEVICE == "cpu" else {}))
        original = kind(config).eval()
        if family == "resnet":  # Untrained statistics would let values outgrow float16.
            for path, module in original.named_modules():
                if isinstance(module, torch.nn.BatchNorm2d):
                    module.momentum = 1.0
                    # At full strength, untrained branches multiply each rounding error.
                    if ".layer.2." in path:
                        torch.nn.init.constant_(module.weight, 0.2)
            with torch.no_grad():
                original.train()(torch.randn(4, 3, 224, 224))
        original.eval().save_pretrained(folder := tmp_path_factory.mktemp(family))
        return Seeded(original, zoo.import_model(folder, name=f"seeded-{family}", task=task))

    return built


@pytest.fixture(params=list(FAMILIES))
def seeded(request, backend, build):
    """It asks for the backend first, so that nothing is built for a test that skips."""
    return build(request.param)
