import numpy as np
import pytest
import torch
import torch.nn.functional as F

from support.coreml_networks import assert_close, noise, one_layer, run, stored
from zoo_coreml.library import coremltools

X, W = noise(2, 7), noise(5, 7)
SIZES = {"inputChannels": 7, "outputChannels": 5}


def product(weights):
    builder, inputs = one_layer("innerProduct", [X], **SIZES, weights=weights)
    return run(builder.spec, inputs)[0]


def test_float16():
    half = W.astype(np.float16)
    assert_close(product({"float16Value": half.tobytes()}), X @ half.T)


@pytest.mark.parametrize("bits", range(1, 9))
def test_quantised_to_any_width(bits):
    codes = np.random.default_rng(0).integers(2**bits, size=W.shape)
    text = "".join(f"{code:0{bits}b}" for code in codes.flat)
    raw = bytes(int(text[i : i + 8].ljust(8, "0"), 2) for i in range(0, len(text), 8))
    scale, bias, table = noise(5, 1) / 2**bits, noise(5, 1, seed=1), noise(2**bits)
    linear = {"scale": scale.ravel().tolist(), "bias": bias.ravel().tolist()}
    for how, matrix in [
        ({"linearQuantization": linear}, codes * scale + bias),
        ({"lookupTableQuantization": stored(table)}, table[codes]),
    ]:
        weights = {"rawValue": raw, "quantization": {"numberOfBits": bits, **how}}
        assert_close(product(weights), X @ matrix.T)


def test_signed_bytes():
    codes = (W * 40).astype(np.int8)
    how = {"numberOfBits": 8, "linearQuantization": {"scale": [0.025]}}
    assert_close(product({"int8RawValue": codes.tobytes(), "quantization": how}), X @ codes.T / 40)


@pytest.mark.parametrize("mode", ["_linear_quantization", "_lookup_table_quantization_linear"])
def test_a_deconvolution_that_coremltools_quantised(mode):
    x, kernel = noise(1, 12, 2, 2), noise(12, 11, 3, 3) * np.linspace(0.1, 1, 11)[:, None, None]
    sizes = {"kernelChannels": 12, "outputChannels": 11, "kernelSize": [3, 3], "nGroups": 1}
    builder, inputs = one_layer(
        "convolution", [x], **sizes, isDeconvolution=True, weights=stored(kernel)
    )
    quantization = coremltools().models.neural_network.quantization_utils
    spec = quantization._quantize_spec_weights(builder.spec, 8, mode)
    assert spec.neuralNetwork.layers[0].convolution.weights.rawValue
    expected = F.conv_transpose2d(torch.tensor(x), torch.tensor(kernel).float())
    assert_close(run(spec, inputs)[0], expected, tolerance=0.1)
