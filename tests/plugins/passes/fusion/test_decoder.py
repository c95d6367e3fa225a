"""The fused decoder, its lowering, and the cache that grows in place, against transformers."""

import numpy as np
import onnx_ir as ir
import pytest

from support.checkpoint_imports import convert
from support.decoders import as_past, empty_past, save_decoder
from support.graphs import parse
from support.lowered import lower
from support.single_nodes import assert_same, normal, on_onnxruntime
from zoo_plugins.backends.ort.backend import CpuBackend
from zoo_plugins.backends.reference.backend import ReferenceBackend
from zoo_plugins.passes.fusion.block_products import FuseBlockProducts
from zoo_plugins.passes.fusion.decoder import FuseDecoder

torch = pytest.importorskip("torch")

KINDS = {
    "gpt2": {},
    "llama": {},
    "qwen2": {"num_key_value_heads": 4},
    "mistral": {"sliding_window": 4},
}


@pytest.fixture(scope="module", params=KINDS)
def fused(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoder")
    original = save_decoder(
        folder, request.param, max_position_embeddings=512, **KINDS[request.param]
    )
    conversion = convert(folder)
    model = FuseDecoder()(conversion.graphs["model"].model).model
    ir.save(model, folder / "fused.onnx")
    ir.save(ir.from_proto(lower(ir.to_proto(model))[0]), folder / "lowered.onnx")
    return original, conversion, folder


def logits_of(original, ids, mask):
    ids, mask = torch.tensor(ids), torch.tensor(mask)
    with torch.inference_mode():
        positions = (mask.cumsum(1) - 1).clamp(min=0)
        return original(input_ids=ids, attention_mask=mask, position_ids=positions).logits.numpy()


def step(session, ids, mask, start, end, past):
    return session.run({"input_ids": ids[:, start:end], "attention_mask": mask[:, :end], **past})


@pytest.mark.parametrize("is_padded", [False, True])
@pytest.mark.parametrize(
    ("file", "backend"), [("fused.onnx", CpuBackend), ("lowered.onnx", ReferenceBackend)]
)
def test_steps_of_any_length_give_the_originals_logits(fused, file, backend, is_padded):
    original, conversion, folder = fused
    ids, mask = np.random.default_rng(0).integers(3, 99, (2, 12)), np.ones((2, 12), np.int64)
    mask[1, :2] = mask[0, 6] = not is_padded
    session, past, found = backend().load(folder / file), empty_past(conversion, 2), []
    for start, end in ((0, 5), (5, 6), (6, 11), (11, 12)):
        outputs = step(session, ids, mask, start, end, past)
        past = as_past(outputs)
        found.append(outputs["logits"])
    real = mask.astype(bool)
    expected = logits_of(original, ids, mask)
    np.testing.assert_allclose(np.concatenate(found, 1)[real], expected[real], atol=2e-4)


def test_a_cache_grows_in_place_and_two_texts_may_share_a_past(fused):
    original, conversion, folder = fused
    session, mask = CpuBackend().load(folder / "fused.onnx"), np.ones((1, 300), np.int64)
    one = np.random.default_rng(0).integers(3, 99, (1, 300))
    other = np.concatenate([one[:, :4], one[:, 4:][:, ::-1]], axis=1)
    shared = as_past(step(session, one, mask, 0, 4, empty_past(conversion, 1)))
    first, second = (as_past(step(session, ids, mask, 4, 5, shared)) for ids in (one, other))
    name = "past_key_values.0.key"
    assert np.shares_memory(first[name], shared[name])
    assert not np.shares_memory(second[name], shared[name])
    for ids, past in ((one, first), (other, second)):
        past = as_past(step(session, ids, mask, 5, 299, past))  # Past the room that it had.
        found = step(session, ids, mask, 299, 300, past)["logits"][0, 0]
        np.testing.assert_allclose(found, logits_of(original, ids, mask)[0, -1], atol=5e-4)


def test_products_of_one_input_are_joined_where_their_form_is_the_same():
    product = "com.microsoft.MatMulNBits <K = 32, N = {}, block_size = 16, bits = {}>".format
    model = ir.from_proto(
        parse(
            f"""g (float[2, 32] x) => (float[2, 3] a, float[2, 5] b, float[2, 3] c) {{
                a = {product(3, 4)} (x, wa, sa)  b = {product(5, 4)} (x, wb, sb)
                c = {product(3, 8)} (x, wc, sc) }}""",
            domains={"com.microsoft": 1},
        )
    )
    random = np.random.default_rng(0)
    for node, (count, size) in zip(model.graph, ((3, 8), (5, 8), (3, 16)), strict=True):
        arrays = random.integers(0, 256, (count, 2, size), np.uint8), normal(count, 2) / 99
        for value, array in zip(node.inputs[1:], arrays, strict=True):
            value.const_value = ir.tensor(array, name=value.name)
            value.dtype, value.shape = value.const_value.dtype, value.const_value.shape
            model.graph.register_initializer(value)
    feed = {"x": normal(2, 32)}
    expected = on_onnxruntime(ir.to_proto(model), feed)
    FuseBlockProducts()(model)
    assert [node.op_type for node in model.graph].count("MatMulNBits") == 2
    assert len(model.graph.initializers) == 4
    assert_same(on_onnxruntime(ir.to_proto(model), feed), expected)
