"""The decoder of Llama and its kin: RMS norms, rotary positions and a gated feed-forward."""

from collections.abc import Sequence

from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.config import Config
from zoo_importers.checkpoint.graph import embeddings
from zoo_importers.checkpoint.graph.rotary import Rotation, rotation_at
from zoo_importers.checkpoint.graph.step import Step, soft_capped

_VOCABULARY = embeddings.Vocabulary("embed_tokens", "lm_head")
# The norms before and after attention, and before and after the feed-forward.
_NORMS = {
    "before": ("input", None, "post_attention", None),
    "after": (None, "post_attention", None, "post_feedforward"),
    "around": ("input", "post_attention", "pre_feedforward", "post_feedforward"),
}


def predict(net: Network, config: Config, step: Step) -> Value:
    op, width = net.op, config.hidden_size
    with op.scope("embeddings"):
        words = embeddings.word_table(net, config, _VOCABULARY, width)
        x = _times(net, op.Gather(words, net.inputs["input_ids"]), config.embedding_multiplier)
    positions = step.positions()
    rotations = {
        rope: rotation_at(net, positions, rope, config.head_size, f"rotary{number or ''}")
        for number, rope in enumerate(dict.fromkeys(filter(None, config.ropes)))
    }
    for layer, rope in enumerate(config.ropes):
        x = _layer(net, config, x, step, rotations[rope] if rope else None, layer)
    with op.scope("head"):
        x = _times(net, _norm(net, config, x, "norm", width), 1 / config.logits_scaling)
        scores = embeddings.next_token_scores(net, config, x, _VOCABULARY)
        return soft_capped(net, scores, config.final_logit_softcapping)


def _layer(
    net: Network, config: Config, x: Value, step: Step, rotation: Rotation | None, layer: int
) -> Value:
    def norm(x: Value, place: int) -> Value:
        if (name := _NORMS[config.norm_places][place]) is None:
            return x
        return _norm(net, config, x, f"layers.{layer}.{name}_layernorm", config.hidden_size)

    op, share = net.op, config.residual_multiplier
    with op.scope(f"layer{layer}/attention"):
        attended = _attention(net, config, norm(x, 0), step, rotation, layer)
        x = op.Add(x, _times(net, norm(attended, 1), share))
    with op.scope(f"layer{layer}/feed_forward"):
        fed = _feed_forward(net, config, norm(x, 2), f"layers.{layer}.mlp")
        return op.Add(x, _times(net, norm(fed, 3), share))


def _attention(
    net: Network, config: Config, x: Value, step: Step, rotation: Rotation | None, layer: int
) -> Value:
    name, size = f"layers.{layer}.self_attn", config.head_size
    inner, shared = config.num_attention_heads * size, config.key_value_heads * size
    widths = {"q": inner, "k": shared, "v": shared}
    biased = config.attention_bias or config.qkv_bias
    query, key, value = _projections(net, config, x, name, widths, "qkv", biased)
    if config.qk_norm:
        query = _head_norm(net, config, query, f"{name}.q_norm", inner)
        key = _head_norm(net, config, key, f"{name}.k_norm", shared)
    context = step.attend(layer, query, key, value, scale=config.attention_scale, rotation=rotation)
    with net.op.scope("output"):
        return net.linear(
            context, f"{name}.o_proj", inner, config.hidden_size, bias=config.attention_bias
        )


def _feed_forward(net: Network, config: Config, x: Value, name: str) -> Value:
    inner, biased = config.intermediate_size, config.mlp_bias
    gate, up = _projections(net, config, x, name, {"gate": inner, "up": inner}, "gate_up", biased)
    gated = net.op.Mul(activate(net, gate, config.hidden_act, f"{name}.act_fn"), up)
    with net.op.scope("down"):
        return net.linear(gated, f"{name}.down_proj", inner, config.hidden_size, bias=biased)


def _projections(
    net: Network,
    config: Config,
    x: Value,
    name: str,
    widths: dict[str, int],
    packed: str,
    biased: bool,
) -> Sequence[Value]:
    """One for each role in `widths`, from matrices of their own or from the `packed` one."""

    def project(role: str, width: int) -> Value:
        with net.op.scope(role):
            return net.linear(x, f"{name}.{role}_proj", config.hidden_size, width, bias=biased)

    if not config.packed_projections:
        return [project(role, width) for role, width in widths.items()]
    joined, sizes = project(packed, sum(widths.values())), net.constant(list(widths.values()))
    return net.op.node("Split", joined, sizes, outputs=len(widths), axis=2)


def _head_norm(net: Network, config: Config, x: Value, name: str, width: int) -> Value:
    if config.qk_norm == "all_heads":
        return _norm(net, config, x, name, width)
    op, size = net.op, config.head_size
    heads = op.Reshape(x, net.constant([0, 0, width // size, size]))
    return op.Reshape(_norm(net, config, heads, name, size), net.constant([0, 0, width]))


def _norm(net: Network, config: Config, x: Value, name: str, width: int) -> Value:
    return net.rms_norm(x, name, width, config.layer_norm_eps, config.norm_offset)


def _times(net: Network, x: Value, factor: float) -> Value:
    return x if factor == 1 else net.op.Mul(x, net.constant(float(factor)))
