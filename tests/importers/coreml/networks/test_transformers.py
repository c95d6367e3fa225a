"""Transformers as they are written to neural networks, against torch."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from support.coreml_networks import assert_close, network, run, stored
from zoo_coreml.library import coremltools

LENGTH, WIDTH, HEADS, WORDS = 6, 8, 2, 20


def gpt2_network(model, inputs):
    """The layers and the layout of the GPT-2 in swift-coreml-transformers."""
    builder, numbers = network(inputs), itertools.count()

    def layer(kind, *names, outputs=1, **params):
        made = [f"blob{next(numbers)}" for _ in range(outputs)]
        builder.nn_spec.layers.add(name=made[0], input=names, output=made, **{kind: params})
        return made if outputs > 1 else made[0]

    def embed(name, table):
        ids = layer("expandDims", name, axes=[1, 2, 3, 4])
        sizes = {"inputDim": len(table.weight), "outputChannels": WIDTH}
        return layer("embedding", ids, **sizes, weights=stored(table.weight.T))

    def norm(x, module):
        x = layer("mvn", x, acrossChannels=True, normalizeVariance=True, epsilon=module.eps)
        bias = {"hasBias": True, "shapeBias": [WIDTH], "bias": stored(module.bias)}
        return layer("scale", x, shapeScale=[WIDTH], scale=stored(module.weight), **bias)

    def dense(x, weight, bias=None):
        params = {"inputChannels": weight.shape[0], "outputChannels": weight.shape[1]}
        params |= {} if bias is None else {"hasBias": True, "bias": stored(bias)}
        return layer("innerProduct", x, weights=stored(weight.T), **params)

    def heads(x, axes):
        x = layer("rankPreservingReshape", x, targetShape=[1, 1, LENGTH, HEADS, WIDTH // HEADS])
        return layer("transpose", x, axes=[0, 1, *axes])

    body, seen, square = model.transformer, np.tri(LENGTH), [1, LENGTH, LENGTH]
    x = layer("addBroadcastable", embed("input_ids", body.wte), embed("position_ids", body.wpe))
    x = layer("transpose", x, axes=[1, 0, 2, 3, 4])
    for block in body.h:
        mixed = dense(norm(x, block.ln_1), *block.attn.c_attn.parameters())
        q, k, v = layer("split", mixed, outputs=3, nOutputs=3)
        scores = layer("batchedMatmul", heads(q, [3, 2, 4]), heads(k, [3, 4, 2]))
        scores = layer("scale", scores, shapeScale=square, scale=stored(seen / 2))
        scores = layer("bias", scores, shape=square, bias=stored(1e4 * (seen - 1)))
        shares = layer("softmax", layer("squeeze", scores, axes=[0, 1]))
        y = layer("batchedMatmul", layer("expandDims", shares, axes=[0, 1]), heads(v, [3, 2, 4]))
        y = layer("transpose", y, axes=[0, 1, 3, 2, 4])
        y = layer("rankPreservingReshape", y, targetShape=[1, 1, 1, LENGTH, WIDTH])
        y = dense(layer("transpose", y, axes=[0, 3, 4, 1, 2]), *block.attn.c_proj.parameters())
        x = layer("addBroadcastable", x, y)
        y = dense(norm(x, block.ln_2), *block.mlp.c_fc.parameters())
        y = dense(layer("gelu", y, mode="TANH_APPROXIMATION"), *block.mlp.c_proj.parameters())
        x = layer("addBroadcastable", x, y)
    builder.add_copy("logits", dense(norm(x, body.ln_f), model.lm_head.weight.T), "y")
    return builder.spec


def test_gpt2():
    torch.manual_seed(0)
    config = GPT2Config(n_embd=WIDTH, n_head=HEADS, n_layer=2, n_positions=LENGTH, vocab_size=WORDS)
    model = GPT2LMHeadModel(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter.normal_(std=0.5)
    ids = torch.randint(WORDS, (1, LENGTH))
    inputs = {"input_ids": ids[0].float().numpy(), "position_ids": np.arange(LENGTH, dtype="f")}
    (logits,) = run(gpt2_network(model, inputs), inputs)
    assert_close(logits, model(ids).logits[..., None, None])


def test_modules_that_coremltools_converted_from_torch(tmp_path):
    # In a process of its own, since coremltools is imported here without its torch converter.
    script = Path(__file__).with_name("convert_from_torch.py")
    subprocess.run([sys.executable, script, tmp_path], check=True, capture_output=True)
    saved = sorted(tmp_path.glob("*.mlmodel"))
    assert len(saved) == 4
    for path in saved:
        # coremltools declares a neural network's integer inputs as float32.
        inputs = {name: x.astype("f") for name, x in np.load(path.with_suffix(".npz")).items()}
        expected = inputs.pop("expected")
        (actual,) = run(coremltools().utils.load_spec(str(path)), inputs)
        assert_close(actual, expected)
