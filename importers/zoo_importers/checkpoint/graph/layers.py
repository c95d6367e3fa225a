"""The transformer layer. Architectures differ mostly in what they call its weights."""

from dataclasses import dataclass

from onnx_ir import Value

from zoo_importers._layers.activations import activate
from zoo_importers._layers.network import Network
from zoo_importers.checkpoint.config import Config
from zoo_importers.checkpoint.graph.attention import RelativePositions, attend


@dataclass(frozen=True, kw_only=True)
class LayerNames:
    """The prefixes of a layer's weights, with `{}` for its place in the model."""

    query: str
    key: str
    value: str
    attention_output: str
    attention_norm: str
    expand: str
    contract: str
    output_norm: str
    activation: str = ""
    distances: str = ""


@dataclass(frozen=True)
class Layer:
    names: LayerNames
    pruned_heads: int
    scales_relative_scores: bool = True


def layer_at(config: Config, names: LayerNames, place: str | int, number: int) -> Layer:
    """`number` is what the config's `pruned_heads` calls the layer."""
    filled = {field: name.format(place) for field, name in vars(names).items()}
    pruned = (config.pruned_heads or {}).get(str(number), ())
    return Layer(LayerNames(**filled), len(set(pruned)))


def encoder_layer(
    net: Network, config: Config, hidden: Value, bias: Value, layer: Layer, distances: Value | None
) -> Value:
    def norm(x: Value, name: str) -> Value:
        return net.layer_norm(x, name, config.hidden_size, config.layer_norm_eps)

    op, names = net.op, layer.names
    with op.scope("attention"):
        x = norm(hidden, names.attention_norm) if config.pre_norm else hidden
        hidden = op.Add(_self_attention(net, config, x, bias, layer, distances), hidden)
        hidden = hidden if config.pre_norm else norm(hidden, names.attention_norm)
    with op.scope("feed_forward"):
        x = norm(hidden, names.output_norm) if config.pre_norm else hidden
        hidden = op.Add(_feed_forward(net, config, x, names), hidden)
        return hidden if config.pre_norm else norm(hidden, names.output_norm)


def _self_attention(
    net: Network, config: Config, x: Value, bias: Value, layer: Layer, distances: Value | None
) -> Value:
    names, width, heads = layer.names, config.hidden_size, config.num_attention_heads
    head_size = width // heads
    # transformers 5 keeps `pruned_heads` in a config without pruning, so the weights decide.
    if net.weights.shape(f"{names.query}.weight") != (width, width):
        heads -= layer.pruned_heads

    def project(role: str, name: str) -> Value:
        with net.op.scope(role):
            return net.linear(x, name, width, heads * head_size)

    relative = None
    if distances is not None:
        rows = 2 * config.max_position_embeddings - 1
        table = net.weight(f"{names.distances}.weight", rows, head_size)
        for_keys = config.position_embedding_type == "relative_key_query"
        rows_by_pair = net.op.Gather(table, distances)
        relative = RelativePositions(rows_by_pair, for_keys, layer.scales_relative_scores)
    context = attend(
        net,
        project("query", names.query),
        project("key", names.key),
        project("value", names.value),
        bias,
        heads=heads,
        head_size=head_size,
        relative=relative,
    )
    with net.op.scope("output"):
        return net.linear(context, names.attention_output, heads * head_size, width)


def _feed_forward(net: Network, config: Config, x: Value, names: LayerNames) -> Value:
    with net.op.scope("expand"):
        x = net.linear(x, names.expand, config.hidden_size, config.intermediate_size)
    x = activate(net, x, config.hidden_act, names.activation)
    with net.op.scope("contract"):
        return net.linear(x, names.contract, config.intermediate_size, config.hidden_size)
