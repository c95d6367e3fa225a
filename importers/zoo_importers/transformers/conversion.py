"""From a loaded model to its graphs: one, or an encoder and a decoder."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from zoo.plugin import Conversion, Graph, Snapshot, note, progress
from zoo_importers._pretrained.sentence_assets import module_assets
from zoo_importers._torch.routes import ExportError
from zoo_importers.transformers import calls
from zoo_importers.transformers.caches import after_encoder, as_past, cache_inputs, with_cache
from zoo_importers.transformers.classes import head_of
from zoo_importers.transformers.inputs import candidates
from zoo_importers.transformers.patches import plain_call
from zoo_importers.transformers.probing import probe
from zoo_importers.transformers.sentences import add_sentence_embedding
from zoo_importers.transformers.sides import free_sides
from zoo_importers.transformers.signature import Signature
from zoo_importers.transformers.subject import Subject, takes, tokenizer_json
from zoo_importers.transformers.towers import has_towers, scale_of_logits, towers
from zoo_importers.transformers.tracing import trace

_LABELLED = ("classification", "detection", "segmentation")
_NO_CACHE = "its cache cannot be exported, so each new token reads the whole text again"


def convert(subject: Subject, snapshot: Snapshot, scratch: Path) -> Conversion:
    survey = subject.survey
    progress(f"tracing {subject.name}")
    if has_towers(subject):
        graphs = {
            name: trace(subject, call, probe(subject, call, signatures), scratch)
            for name, call, signatures in towers(subject)
        }
    elif calls.has_two_graphs(subject):
        graphs = _encoder_and_decoder(subject, scratch)
    elif survey.task == "text-generation":
        graphs = {"model": _decoder(subject, scratch)}
    else:
        probed = probe(subject, calls.call_model, candidates(subject, calls.entry_module(subject)))
        with free_sides(subject.model):
            graphs = {"model": trace(subject, calls.call_model, probed, scratch)}
        if survey.sentence is not None:
            add_sentence_embedding(graphs["model"].model.graph, survey.sentence, snapshot)
    for text in survey.notes:
        note(text)
    inputs = {value.name for graph in graphs.values() for value in graph.model.graph.inputs}
    if takes(calls.entry_module(subject), "pixel_values") and "pixel_values" not in inputs:
        note("the model can also take pictures, and this graph takes only text")
    assets = tokenizer_json(snapshot, survey) | module_assets(snapshot, survey.listing)
    assets |= scale_of_logits(subject)
    return Conversion(graphs=graphs, labels=_labels(subject), assets=assets)


def _decoder(subject: Subject, scratch: Path) -> Graph:
    def whole(subject: Subject, inputs: calls.Tensors) -> calls.Tensors:
        return plain_call(subject, calls.call_model, inputs)

    def step(subject: Subject, inputs: calls.Tensors) -> calls.Tensors:
        return plain_call(subject, calls.step_decoder, inputs)

    texts = [found for found in candidates(subject, subject.model) if "input_ids" in found.inputs]
    if texts and (cached := with_cache(subject, texts[0], whole, step)):
        with suppress(ExportError):
            probed = probe(subject, calls.call_model, [cached])
            return trace(subject, calls.call_model, probed, scratch)
    graph = trace(subject, calls.call_model, probe(subject, calls.call_model, texts), scratch)
    note(_NO_CACHE)
    return graph


def _encoder_and_decoder(subject: Subject, scratch: Path) -> dict[str, Graph]:
    encoder = probe(subject, calls.encode, candidates(subject, calls.entry_module(subject)))
    width = encoder.outputs["last_hidden_state"][-1]
    masked = "attention_mask" in encoder.signature.inputs
    plain = after_encoder(subject, int(str(width)), masked=masked)
    if cached := with_cache(subject, plain, calls.call_decoder, calls.step_after_encoder):
        hidden = plain.example()["encoder_hidden_states"]
        crossed = calls.attended(subject, hidden)
        cached |= Signature(cache_inputs(as_past(crossed), "encoder_sequence"), {})
        batch, length, _ = encoder.outputs["last_hidden_state"]
        shapes = {name: (batch, x.shape[1], length, x.shape[3]) for name, x in crossed.items()}
        extended = replace(encoder, outputs={**encoder.outputs, **shapes})
        with suppress(ExportError):
            decoder = probe(subject, calls.call_decoder, [cached])
            return {
                "encoder": trace(subject, calls.encode_for_cache, extended, scratch),
                "decoder": trace(subject, calls.call_decoder, decoder, scratch),
            }
    decoder = probe(subject, calls.call_decoder, [plain])
    graphs = {
        "encoder": trace(subject, calls.encode, encoder, scratch),
        "decoder": trace(subject, calls.call_decoder, decoder, scratch),
    }
    note(_NO_CACHE)
    return graphs


def _labels(subject: Subject) -> list[str]:
    if not (head_of(subject.survey.task) or "").endswith(_LABELLED):
        return []
    config = subject.model.config
    names = config.id2label or {}
    return [str(names.get(index, f"LABEL_{index}")) for index in range(config.num_labels)]
