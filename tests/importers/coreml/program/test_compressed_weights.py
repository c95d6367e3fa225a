"""Compressed weights, against the same weights written out."""

import numpy as np
import pytest

from support.coreml_imports import assert_close, computed
from support.saved_programs import ct, mb, mil, normal

RANDOM = np.random.default_rng(0)
MASK = RANDOM.integers(0, 2, (4, 6), np.uint8)


def narrow(array, name):
    return array.astype(mil.types.nptype_from_builtin(mil.types.string_to_builtin(name)))


def unpacked(folder, weights, **options):
    def build(x):
        return [mb.add(x=x, y=weight) for weight in weights()]

    return computed(folder, build, {"x": np.zeros(1, np.float32)}, **options)


def test_the_forms_of_ios_16(tmp_path):
    data, scale = RANDOM.integers(0, 256, (4, 6), np.uint8), normal(4)
    table, kept, shape = normal(4), normal(MASK.sum()), np.uint32([4, 6])
    indices = data % 4
    packed = (indices.reshape(-1, 4) << np.uint8([0, 2, 4, 6])).sum(1, np.uint8)
    half = normal(4, 6).astype(np.float16)

    def weights():
        bits = np.packbits(MASK, bitorder="little")
        return [
            mb.constexpr_affine_dequantize(
                quantized_data=data, zero_point=np.uint8(100), scale=scale, axis=0
            ),
            mb.constexpr_lut_to_dense(indices=packed, lut=table, shape=shape),
            mb.constexpr_sparse_to_dense(nonzero_data=kept, mask=bits, shape=shape),
            mb.constexpr_cast(source_val=half, output_dtype="fp32"),
        ]

    sparse = MASK * kept[MASK.cumsum().astype(int) - 1].reshape(4, 6)
    expected = [(data - 100.0) * scale[:, None], table[indices], sparse, half]
    assert_close(unpacked(tmp_path, weights, target=ct.target.iOS16), expected)


@pytest.mark.parametrize("bits", [1, 2, 3, 4, 6, 8])
def test_tables_of_vectors_for_each_block(tmp_path, bits):
    indices, tables = RANDOM.integers(0, 2**bits, (4, 6), np.uint8), normal(2, 1, 2**bits, 2)

    def weights():
        return [
            mb.constexpr_lut_to_dense(
                indices=narrow(indices, f"uint{bits}"), lut=tables, vector_axis=1
            )
        ]

    expected = np.stack([tables[row // 2, 0, indices[row]].ravel() for row in range(4)])
    assert_close(unpacked(tmp_path, weights), expected)


def test_blocks_of_four_bits_and_their_sparse_forms(tmp_path):
    data, scale = RANDOM.integers(-8, 8, (4, 6), np.int8), normal(4, 2)
    offset, table, kept = RANDOM.integers(-8, 8, (4, 2), np.int8), normal(1, 1, 16, 1), MASK != 0
    blocks = {"scale": scale, "offset": narrow(offset, "int4")}

    def weights():
        mask = narrow(MASK, "uint1")
        pairs = [
            mb.constexpr_sparse_blockwise_shift_scale(
                data_mask=mask, nonzero_data=narrow(data[kept], "int4"), **blocks
            ),
            mb.constexpr_lut_to_sparse(
                indices_mask=mask, indices_nonzero_data=narrow(data[kept] + 8, "uint4"), lut=table
            ),
        ]
        return [
            mb.constexpr_blockwise_shift_scale(data=narrow(data, "int4"), **blocks),
            *(mb.constexpr_sparse_to_dense(nonzero_data=numbers, mask=at) for at, numbers in pairs),
        ]

    dense = (data - offset.repeat(3, 1)) * scale.repeat(3, 1)
    assert_close(unpacked(tmp_path, weights), [dense, dense * MASK, table.ravel()[data + 8] * MASK])
