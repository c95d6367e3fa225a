"""A layer's weights as float32, however they are stored."""

import math
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from zoo.plugin import ZooError
from zoo_importers.coreml.networks.network import Params

Floats = npt.NDArray[np.float32]


def read(weights: Params, shape: Sequence[int], channel_axis: int = 0) -> Floats:
    """`channel_axis` is the axis along which linear quantisation has a scale for each entry."""
    count = math.prod(shape)
    if weights.floatValue:
        return _shaped(_float_values(weights), shape)
    if weights.float16Value:
        return _shaped(np.frombuffer(weights.float16Value, "<f2").astype(np.float32), shape)
    quantization = weights.quantization
    kind = quantization.WhichOneof("QuantizationType")
    if kind is None:
        return _shaped(np.empty(0, np.float32), shape)
    if weights.int8RawValue:
        codes = _shaped(np.frombuffer(weights.int8RawValue, np.int8).astype(np.float32), shape)
        return _linear(codes, quantization.linearQuantization, channel_axis)
    unpacked = _unpacked(weights.rawValue, quantization.numberOfBits, count).reshape(shape)
    if kind == "linearQuantization":
        return _linear(unpacked.astype(np.float32), quantization.linearQuantization, channel_axis)
    table = np.array(quantization.lookupTableQuantization.floatValue, np.float32)
    if unpacked.max(initial=0) >= table.size:
        raise ZooError(f"its weights point past a lookup table of {table.size} values")
    return table[unpacked]


def per_channel(weights: Params) -> Floats:
    """Weights whose number the layer does not state, as [C, 1, 1], or [1] for a single one."""
    count = len(weights.floatValue) or len(weights.float16Value) // 2
    count = count or len(weights.rawValue) * 8 // (weights.quantization.numberOfBits or 8)
    return read(weights, [count, 1, 1] if count > 1 else [1])


def _float_values(weights: Params) -> Floats:
    # Going through Python floats takes minutes for a large model. On the wire the field comes
    # first and is packed: a tag, its length as a varint, and then the array itself.
    count = len(weights.floatValue)
    header = 1 + math.ceil((4 * count).bit_length() / 7)
    return np.frombuffer(weights.SerializeToString(), "<f4", count, header).copy()


def _shaped(values: Floats, shape: Sequence[int]) -> Floats:
    if values.size != math.prod(shape):
        raise ZooError(f"it has {values.size} weights where {list(shape)} are needed")
    return values.reshape(shape)


def _unpacked(raw: bytes, bits: int, count: int) -> npt.NDArray[np.uint8]:
    if not 1 <= bits <= 8:
        raise ZooError(f"its weights are quantised to {bits} bits, and 1 to 8 are possible")
    if len(raw) != math.ceil(count * bits / 8):
        raise ZooError(f"it has {len(raw)} bytes for {count} weights of {bits} bits")
    packed = np.frombuffer(raw, np.uint8)
    if bits == 8:
        return packed
    # The most significant bit comes first, and packbits fills each byte from that end.
    rows = np.unpackbits(packed, count=count * bits).reshape(count, bits)
    return np.packbits(rows, axis=1)[:, 0] >> np.uint8(8 - bits)


def _linear(codes: Floats, linear: Params, channel_axis: int) -> Floats:
    along = [-1 if axis == channel_axis else 1 for axis in range(codes.ndim)]
    scale, bias = (np.array(v, np.float32) for v in (linear.scale, linear.bias or [0.0]))
    if not {scale.size, bias.size} <= {1, codes.shape[channel_axis]}:
        raise ZooError(
            f"it has {scale.size} scales and {bias.size} offsets "
            f"for {codes.shape[channel_axis]} quantised channels"
        )
    return codes * scale.reshape(along) + bias.reshape(along)
