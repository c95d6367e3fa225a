"""GPT-2: learned positions, and layers that normalise first."""

from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.architectures.decoder import Decoder
from zoo_importers.checkpoint.config import Config, same_names
from zoo_importers.checkpoint.graph import embeddings
from zoo_importers.checkpoint.graph.step import Step

_VOCABULARY = embeddings.Vocabulary("wte", "lm_head")


def _predict(net: Network, config: Config, step: Step) -> Value:
    def norm(x: Value, name: str) -> Value:
        return net.layer_norm(x, name, width, config.layer_norm_eps)

    op, width = net.op, config.hidden_size
    with op.scope("embeddings"):
        words = embeddings.word_table(net, config, _VOCABULARY, width)
        places = embeddings.position_table(net, config, "wpe", width)
        x = op.Add(op.Gather(words, net.inputs["input_ids"]), op.Gather(places, step.positions()))
    for layer in range(config.num_hidden_layers):
        with op.scope(f"layer{layer}/attention"):
            x = op.Add(x, _attention(net, config, norm(x, f"h.{layer}.ln_1"), step, layer))
        with op.scope(f"layer{layer}/feed_forward"):
            x = op.Add(x, _feed_forward(net, config, norm(x, f"h.{layer}.ln_2"), f"h.{layer}.mlp"))
    with op.scope("head"):
        return embeddings.next_token_scores(net, config, norm(x, "ln_f"), _VOCABULARY)


def _attention(net: Network, config: Config, x: Value, step: Step, layer: int) -> Value:
    name, width = f"h.{layer}.attn", config.hidden_size
    scale = config.head_size**-0.5 if config.scale_attn_weights else 1.0
    if config.scale_attn_by_inverse_layer_idx:
        scale /= layer + 1
    packed = _project(net, x, f"{name}.c_attn", width, 3 * width)
    query, key, value = net.op.node("Split", packed, outputs=3, axis=2)
    context = step.attend(layer, query, key, value, scale=scale)
    with net.op.scope("output"):
        return _project(net, context, f"{name}.c_proj", width, width)


def _feed_forward(net: Network, config: Config, x: Value, name: str) -> Value:
    width, inner = config.hidden_size, config.n_inner or 4 * config.hidden_size
    with net.op.scope("expand"):
        x = _project(net, x, f"{name}.c_fc", width, inner)
    x = activate(net, x, config.hidden_act, f"{name}.act")
    with net.op.scope("contract"):
        return _project(net, x, f"{name}.c_proj", inner, width)


def _project(net: Network, x: Value, name: str, inputs: int, outputs: int) -> Value:
    """GPT-2's `Conv1D`, a linear layer whose matrix already lies as MatMul takes it."""
    product = net.op.MatMul(x, net.weight(f"{name}.weight", inputs, outputs))
    return net.op.Add(product, net.weight(f"{name}.bias", outputs))


GPT2 = Decoder(
    prefix="transformer.",
    saved_as="GPT2LMHeadModel",
    keys={
        "n_embd": "hidden_size",
        "n_layer": "num_hidden_layers",
        "n_head": "num_attention_heads",
        "n_positions": "max_position_embeddings",
        "activation_function": "hidden_act",
        "layer_norm_epsilon": "layer_norm_eps",
        **same_names("n_inner", "scale_attn_weights", "scale_attn_by_inverse_layer_idx"),
        **same_names("hidden_size", "num_hidden_layers", "num_attention_heads"),
        **same_names("max_position_embeddings"),
    },
    other_keys=(
        *("n_ctx", "n_vocab", "reorder_and_upcast_attn", "predict_special_tokens"),
        *("attn_pdrop", "embd_pdrop", "resid_pdrop"),
    ),
    fixed_keys={"n_special": 0},
    defaults=Config(
        vocab_size=50257, max_position_embeddings=1024, hidden_act="gelu_new", layer_norm_eps=1e-5
    ),
    predict=_predict,
    by_columns=r"h\..+\.weight",
    spare_weights=(r"h\.\d+\.attn\.(masked_)?bias", r"multiple_choice_head\..+"),
)
