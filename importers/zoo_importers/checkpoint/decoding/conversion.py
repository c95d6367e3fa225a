"""From a surveyed decoder to its graph, which serves the prompt and every later step."""

from zoo.plugin import Conversion, DimRange, Graph, Snapshot, ValueRange, note
from zoo_importers._layers.network import Network, named
from zoo_importers._pretrained.weights.collection import open_weights
from zoo_importers.checkpoint.conversion import value_ranges
from zoo_importers.checkpoint.decoding.survey import DecoderSurvey
from zoo_importers.checkpoint.graph.step import Step

_INPUTS = ("input_ids", "attention_mask")
# A classifier's head, and the value head that training by reinforcement leaves.
_OTHER_HEADS = r"(score|v_head\.summary)\.(weight|bias)"
# About the size of real keys. After a fainter past, a trained model magnifies rounding many times.
_PAST_VALUES = ValueRange(-4, 4)


def convert_decoder(snapshot: Snapshot, survey: DecoderSurvey) -> Conversion:
    decoder, config = survey.decoder, survey.config
    weights = open_weights(snapshot, survey.tensor_files, decoder.prefix)
    if survey.adapter:
        weights.adapt(survey.adapter.lora, decoder.by_columns)
    net = Network(weights, _INPUTS)
    step = Step(net, config)
    logits = decoder.predict(net, config, step)
    named(logits, "logits", ["batch", "sequence", config.vocab_size])
    weights.check_all_explained([*decoder.spare_weights, _OTHER_HEADS])

    for text in survey.notes:
        note(text)
    longest = config.max_position_embeddings
    changes = {*config.windows, *(rope.switch for rope in config.ropes if rope)}
    thresholds = sorted(length for length in changes if length and length < longest)
    graph = Graph(
        model=net.model(survey.model_type, [logits, *step.present]),
        dims={
            "batch": DimRange(),
            "sequence": DimRange(1, longest),
            "past_sequence": DimRange(0, longest - 1),
            "total_sequence": DimRange(1, longest),
        },
        values=dict.fromkeys(net.inputs, _PAST_VALUES) | value_ranges(config, _INPUTS),
        thresholds={"total_sequence": thresholds} if thresholds else {},
    )
    return Conversion(graphs={"model": graph})
