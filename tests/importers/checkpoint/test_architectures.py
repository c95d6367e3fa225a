import numpy as np
import onnx
import onnx_ir as ir
import pytest

from support.checkpoint_imports import (
    assert_computes,
    assert_matches_original,
    assert_same,
    convert,
    edit_config,
    edit_weights,
    inspect,
    original,
    run,
    sample_inputs,
    torch_outputs,
)
from support.checkpoints import MODEL_TYPES, save_checkpoint, seeded_model
from zoo.plugin import ZooError
from zoo_importers.checkpoint.architectures import ARCHITECTURES

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TASKS = (
    "feature-extraction",
    "fill-mask",
    "text-classification",
    "token-classification",
    "question-answering",
)


def saved(folder, *arguments, **config):
    model = seeded_model(*arguments, **config)
    model.save_pretrained(folder)
    return model


def stored_bytes(conversion):
    initializers = conversion.graphs["model"].model.graph.initializers
    return sum(value.const_value.nbytes for value in initializers.values())


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_each_architecture_does_each_task_as_transformers_does(tmp_path, model_type, task):
    model = saved(tmp_path, model_type, task)
    assert inspect(tmp_path).task == task
    conversion = assert_computes(tmp_path, model)

    inputs = sample_inputs(conversion)
    assert_same(original(tmp_path).run(inputs), torch_outputs(model, inputs))
    graph = conversion.graphs["model"].model
    onnx.checker.check_model(ir.to_proto(graph), full_check=True)
    assert graph.opset_imports == {"": 17}
    assert "last_hidden_state" in ir.convenience.create_value_mapping(graph.graph)


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_the_stated_lengths_are_the_ones_that_run(tmp_path, model_type):
    model = saved(tmp_path, model_type)
    conversion = convert(tmp_path)
    longest = conversion.graphs["model"].dims["sequence"].high

    def row(length):
        values = {"input_ids": 7, "attention_mask": 1, "token_type_ids": 1}
        return {name: np.full((1, length), values[name]) for name in sample_inputs(conversion)}

    for length in (1, longest):
        assert_same(run(conversion, row(length)), torch_outputs(model, row(length)))
    with pytest.raises((RuntimeError, IndexError, AssertionError)):
        torch_outputs(model, row(longest + 1))


@pytest.mark.parametrize("model_type", MODEL_TYPES)
def test_absent_keys_take_the_defaults_of_transformers(model_type):
    from zoo_importers.checkpoint.config import COMMON_KEYS

    theirs = transformers.AutoConfig.for_model(model_type).to_dict()
    architecture = ARCHITECTURES[model_type]
    keys = {**COMMON_KEYS, **architecture.keys}
    shared = keys.keys() & theirs.keys() - {"id2label"}
    assert len(shared) >= 10
    ours = {key: getattr(architecture.defaults, keys[key]) for key in shared}
    assert ours == {key: theirs[key] for key in shared}


@pytest.mark.parametrize("activation", sorted(transformers.activations.ACT2FN))
def test_every_activation_of_transformers(tmp_path, activation):
    seeded_model(hidden_act=activation, num_hidden_layers=1).float().save_pretrained(tmp_path)
    assert_matches_original(tmp_path)


def test_the_comparison_tells_the_two_gelus_apart(tmp_path):
    model = saved(tmp_path, hidden_act="gelu")
    edit_config(tmp_path, hidden_act="gelu_new")
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_computes(tmp_path, model)


@pytest.mark.parametrize(
    ("model_type", "task", "config"),
    [
        ("bert", "fill-mask", {"layer_norm_eps": 0.1, "type_vocab_size": 4}),
        ("bert", "fill-mask", {"tie_word_embeddings": False}),
        ("bert", "text-classification", {"num_labels": 1}),
        ("roberta", "fill-mask", {"hidden_act": "relu", "pad_token_id": 4, "layer_norm_eps": 0.1}),
        ("roberta", "fill-mask", {"tie_word_embeddings": False, "type_vocab_size": 1}),
        ("distilbert", "fill-mask", {"activation": "prelu", "tie_word_embeddings": False}),
        ("distilbert", "fill-mask", {"layer_norm_eps": 0.1, "hidden_act": "relu"}),
        ("distilbert", "fill-mask", {"sinusoidal_pos_embds": True}),
        ("albert", "fill-mask", {"num_hidden_layers": 5, "num_hidden_groups": 3}),
        ("albert", "fill-mask", {"num_hidden_groups": 2, "inner_group_num": 2}),
        ("albert", "fill-mask", {"hidden_act": "prelu", "layer_norm_eps": 0.1}),
        ("albert", "fill-mask", {"tie_word_embeddings": False}),
        ("xlm", "fill-mask", {"causal": True}),
        ("xlm", "fill-mask", {"n_langs": 3, "gelu_activation": False, "layer_norm_eps": 0.1}),
        ("xlm", "fill-mask", {"sinusoidal_embeddings": True, "tie_word_embeddings": False}),
        ("xlm", "text-classification", {"summary_type": "last", "summary_activation": "tanh"}),
        ("xlm", "text-classification", {"summary_type": "mean", "summary_proj_to_labels": False}),
        ("xlm", "text-classification", {"summary_type": "cls_index", "summary_use_proj": False}),
        ("flaubert", "fill-mask", {"causal": True, "layerdrop": 0.2, "fp16": True}),
    ],
    ids=str,
)
def test_config_keys_are_honoured(tmp_path, model_type, task, config):
    assert_computes(tmp_path, saved(tmp_path, model_type, task, **config))
    assert_matches_original(tmp_path)


@pytest.mark.parametrize(
    ("model_type", "key"),
    [("distilbert", "sinusoidal_pos_embds"), ("xlm", "sinusoidal_embeddings")],
)
def test_sinusoids_are_computed_where_they_are_not_stored(tmp_path, model_type, key):
    save_checkpoint(tmp_path, model_type, **{key: True})
    edit_weights(
        tmp_path, lambda weights: {k: v for k, v in weights.items() if "position" not in k}
    )
    assert_matches_original(tmp_path)


def test_flaubert_with_pre_norm(tmp_path):
    model = saved(tmp_path, "flaubert", pre_norm=True)
    conversion = convert(tmp_path)
    inputs = sample_inputs(conversion)

    class IndexableCache(transformers.DynamicCache):
        """The pre-norm branch of transformers 5.27 indexes its cache by layer."""

        def __getitem__(self, layer):
            return None

    expected = torch_outputs(lambda **given: model(**given, cache=IndexableCache()), inputs)
    assert_same(run(conversion, inputs), expected)


def test_a_model_that_transformers_cannot_run_has_no_reference(tmp_path, monkeypatch):
    save_checkpoint(tmp_path, "flaubert")
    monkeypatch.setattr(transformers.FlaubertModel, "forward", lambda *_, **__: [][0])
    with pytest.raises(ZooError, match="cannot be the reference: it raised IndexError"):
        original(tmp_path)


class RelativeAttention(torch.nn.Module):
    """Self-attention with the relative scores of Huang et al. 2020, methods 3 and 4."""

    def __init__(self, plain, length, with_keys):
        super().__init__()
        self.query, self.key, self.value = plain.query, plain.key, plain.value
        self.length, self.with_keys = length, with_keys
        self.distance_embedding = torch.nn.Embedding(2 * length - 1, 8)

    def forward(self, hidden, attention_mask=None, **_):
        q, k, v = (f(hidden).unflatten(2, (-1, 8)) for f in (self.query, self.key, self.value))
        places = torch.arange(hidden.shape[1])
        distance = self.distance_embedding(places[:, None] - places + self.length - 1)
        scores = torch.einsum("bihd,bjhd->bhij", q, k) + torch.einsum("bihd,ijd->bhij", q, distance)
        if self.with_keys:
            scores += torch.einsum("bjhd,ijd->bhij", k, distance)
        shares = (scores / 8**0.5 + attention_mask).softmax(-1)
        return torch.einsum("bhij,bjhd->bihd", shares, v).flatten(2), None


@pytest.mark.parametrize("kind", ["relative_key", "relative_key_query"])
def test_relative_positions_are_honoured_where_the_weights_have_them(tmp_path, kind):
    model = saved(tmp_path, position_embedding_type=kind, attn_implementation="eager")
    assert_computes(tmp_path, model)

    torch.manual_seed(0)
    for layer in model.bert.encoder.layer:
        layer.attention.self = RelativeAttention(layer.attention.self, 64, kind.endswith("query"))
    model.save_pretrained(tmp_path)
    torch.nn.init.zeros_(model.bert.embeddings.position_embeddings.weight)
    assert_computes(tmp_path, model)
    with pytest.raises(ZooError, match="ignores position_embedding_type"):
        original(tmp_path)


def test_albert_does_not_scale_its_relative_scores(tmp_path):
    """transformers 4 adds them after the division, where BERT adds them before."""

    class Unscaled(RelativeAttention):
        def forward(self, hidden, attention_mask=None, **_):
            context, _ = super().forward(hidden, attention_mask)
            return self.LayerNorm(hidden + self.dense(context)), None

    model = seeded_model(
        "albert", position_embedding_type="relative_key", attn_implementation="eager"
    )
    layer = model.albert.encoder.albert_layer_groups[0].albert_layers[0]
    torch.manual_seed(0)
    plain, layer.attention = layer.attention, Unscaled(layer.attention, 64, with_keys=False)
    layer.attention.dense, layer.attention.LayerNorm = plain.dense, plain.LayerNorm
    model.save_pretrained(tmp_path)
    layer.attention.distance_embedding.weight.data *= 8**0.5
    torch.nn.init.zeros_(model.albert.embeddings.position_embeddings.weight)
    assert_computes(tmp_path, model)


def test_pruned_heads_are_honoured_where_the_weights_lack_them(tmp_path):
    model = saved(tmp_path)
    edit_config(tmp_path, pruned_heads={"1": [0, 2]})
    assert_computes(tmp_path, model)

    kept = np.repeat([False, True, False, True], 8)

    def prune(weights):
        for name in weights:
            if "layer.1.attention.self" in name:
                weights[name] = weights[name][kept]
        name = "bert.encoder.layer.1.attention.output.dense.weight"
        return weights | {name: weights[name][:, kept]}

    edit_weights(tmp_path, prune)
    model.bert.encoder.layer[1].attention.output.dense.weight.data[:, ~kept] = 0
    assert_computes(tmp_path, model)
    with pytest.raises(ZooError, match="ignores pruned_heads"):
        original(tmp_path)


@pytest.mark.parametrize("model_type", ["bert", "albert", "flaubert"])
def test_tied_and_shared_weights_are_stored_once(tmp_path, model_type):
    model = saved(tmp_path, model_type)
    parameters = sum(weight.numel() * 4 for weight in model.parameters())
    assert 0 <= stored_bytes(convert(tmp_path)) - parameters < 200

    copies = {name: weight.numpy() for name, weight in model.state_dict().items()}
    edit_weights(tmp_path, lambda _: copies)
    assert 0 <= stored_bytes(assert_computes(tmp_path, model)) - parameters < 200


@pytest.mark.parametrize(
    ("own", "tied"),
    [
        ("cls.predictions.decoder.weight", "bert.embeddings.word_embeddings.weight"),
        ("cls.predictions.decoder.bias", "cls.predictions.bias"),
    ],
)
def test_a_decoder_that_differs_or_stands_alone_is_read_as_transformers_does(tmp_path, own, tied):
    save_checkpoint(tmp_path)
    edit_weights(tmp_path, lambda weights: weights | {own: weights[tied][::-1]})
    assert_matches_original(tmp_path)
    edit_weights(tmp_path, lambda weights: {k: v for k, v in weights.items() if k != tied})
    assert_matches_original(tmp_path)


@pytest.mark.parametrize("model_type", ["bert", "flaubert"])
def test_a_row_of_padding_alone_is_finite_and_leaves_the_others_alone(tmp_path, model_type):
    model = saved(tmp_path, model_type)
    conversion = convert(tmp_path)
    inputs = sample_inputs(conversion)
    inputs["attention_mask"][0] = 0
    logits = run(conversion, inputs)["logits"]
    assert np.isfinite(logits).all()
    assert_same({"logits": logits[1:]}, {"logits": torch_outputs(model, inputs)["logits"][1:]})


def test_every_constant_is_finite_in_float16(tmp_path):
    graph = convert(save_checkpoint(tmp_path)).graphs["model"].model.graph
    largest = max(np.abs(value.const_value.numpy()).max() for value in graph.initializers.values())
    assert 1e4 <= largest < np.finfo(np.float16).max
