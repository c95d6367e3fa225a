"""Seeded transformers models behind the names of zoo's graphs, so that no export is waited for."""

import msgspec
import pytest

from support.text_models import stored_model
from zoo._runtime.inputs import bind
from zoo._runtime.predictor import Predictor
from zoo._types.model import GraphInfo, TensorInfo

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

IDS = TensorInfo("input_ids", "int64", ("batch", "sequence"))
MASK = TensorInfo("attention_mask", "int64", ("batch", "total_sequence"))
LOGITS = TensorInfo("logits", "float32")


def seeded(auto_class, model_type, **options):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **options)
    return getattr(transformers, auto_class).from_config(config).eval()


def predictor(folder, task, graphs, run):
    """`folder / "assets"` holds the preprocessing files. Inputs are checked as a session does."""
    model = msgspec.structs.replace(stored_model(folder, task), graphs=tuple(graphs))
    by_name = {graph.name: graph for graph in graphs}

    def checked(graph, inputs):
        bound = bind(by_name[graph], inputs)
        with torch.no_grad():
            outputs = run(graph, {name: torch.tensor(value) for name, value in bound.items()})
        return {name: value.numpy() for name, value in outputs.items()}

    return Predictor(model, checked)


def decoder_only(folder, original, *, cached=True, ids=IDS, **limits):
    config = original.config
    past, present = (
        _cache(config.num_attention_heads, config.hidden_size, "") if cached else ((), ())
    )
    mask = MASK if cached else msgspec.structs.replace(ids, name="attention_mask")
    graph = GraphInfo("model", "", (ids, mask, *past), (LOGITS, *present), **limits)

    def run(_, inputs):
        cache = transformers.DynamicCache()
        if cached:
            cache.update(*(inputs.pop(info.name) for info in past), 0)
        return _named(original(**inputs, cache=cache).logits, present, cache)

    return predictor(folder, "text-generation", [graph], run)


def encoder_decoder(folder, original, task, inputs):
    config = original.config
    past, present = _cache(config.decoder_attention_heads, config.d_model, "decoder.")
    hidden = TensorInfo("encoder_hidden_states", "float32")
    graphs = [
        GraphInfo("encoder", "", inputs, (TensorInfo("last_hidden_state", "float32"),)),
        GraphInfo("decoder", "", (IDS, hidden, *past), (LOGITS, *present)),
    ]

    def run(graph, inputs):
        if graph == "encoder":
            return {"last_hidden_state": original.get_encoder()(**inputs).last_hidden_state}
        cache = transformers.DynamicCache()
        cache.update(*(inputs[info.name] for info in past), 0)
        logits = original(
            decoder_input_ids=inputs["input_ids"],
            encoder_outputs=(inputs["encoder_hidden_states"],),
            cache=transformers.EncoderDecoderCache(cache, transformers.DynamicCache()),
        ).logits
        return _named(logits, present, cache)

    return predictor(folder, task, graphs, run)


def _cache(heads, width, part):
    """The tensors of one layer."""
    shape = ("batch", heads, "past_sequence", width // heads)
    return (
        [
            TensorInfo(f"past_key_values.0.{part}{kind}", "float32", shape)
            for kind in ("key", "value")
        ],
        [TensorInfo(f"present.0.{part}{kind}", "float32") for kind in ("key", "value")],
    )


def _named(logits, present, cache):
    tensors = (cache.layers[0].keys, cache.layers[0].values)
    return {"logits": logits} | dict(zip((info.name for info in present), tensors, strict=False))
