"""From a surveyed checkpoint to its graph: the encoder, then the task's head."""

import re
from collections.abc import Sequence

from onnx_ir import Value

from zoo.plugin import Conversion, DimRange, Graph, Snapshot, ValueRange, ZooError, note
from zoo_importers._layers.network import Network, named
from zoo_importers._layers.pooling import sentence_embedding
from zoo_importers._pretrained.saved_as import saved_class
from zoo_importers._pretrained.sentence_assets import module_assets
from zoo_importers._pretrained.weights.collection import Weights, open_weights
from zoo_importers.checkpoint.architectures.architecture import Architecture, first_token_through
from zoo_importers.checkpoint.config import Config
from zoo_importers.checkpoint.survey import Survey
from zoo_importers.checkpoint.tasks import CLASSIFYING_TASKS, EMBEDDING_TASKS


def convert(snapshot: Snapshot, survey: Survey) -> Conversion:
    architecture, config = survey.architecture, survey.config
    weights = open_weights(snapshot, survey.tensor_files, architecture.prefix)
    if survey.adapter:
        weights.adapt(survey.adapter.lora)
    net = Network(weights, survey.inputs)
    hidden = architecture.encode(net, config)
    named(hidden, "last_hidden_state", ["batch", "sequence", config.hidden_size])
    if survey.task in EMBEDDING_TASKS:
        outputs = _embeddings(net, survey, hidden, snapshot)
    else:
        _check_has_head(weights, survey)
        with net.op.scope("head"):
            outputs = _logits(net, survey, hidden)
    weights.check_all_explained(_spare_weights(survey))

    for text in survey.notes:
        note(text)
    graph = Graph(
        model=net.model(survey.model_type, outputs),
        dims={"batch": DimRange(), "sequence": DimRange(1, architecture.max_length(config))},
        values=value_ranges(config, survey.inputs),
    )
    return Conversion(
        graphs={"model": graph},
        labels=_labels(survey),
        assets=module_assets(snapshot, survey.listing),
    )


def _embeddings(net: Network, survey: Survey, hidden: Value, snapshot: Snapshot) -> list[Value]:
    width, pooler = survey.config.hidden_size, survey.architecture.pooler
    outputs = [hidden]
    if survey.task == "feature-extraction" and pooler and f"{pooler}.weight" in net.weights:
        with net.op.scope("pooler"):
            pooled = net.op.Tanh(first_token_through(net, survey.config, hidden, pooler))
        outputs.append(named(pooled, "pooler_output", ["batch", width]))
    if survey.sentence is not None:
        outputs.append(
            sentence_embedding(
                net, hidden, width, survey.sentence, lambda file: open_weights(snapshot, [file])
            )
        )
    elif saved_class(survey.document) is None and _has_any_head(net.weights, survey):
        note("the checkpoint has a head, but names no architecture: --task chooses the head")
    return outputs


def _logits(net: Network, survey: Survey, hidden: Value) -> list[Value]:
    architecture, config = survey.architecture, survey.config
    if survey.task == "fill-mask":
        logits = architecture.fill_mask.build(net, config, hidden)
        return [named(logits, "logits", ["batch", "sequence", config.vocab_size])]
    if survey.task == "token-classification":
        logits = net.linear(hidden, "classifier", config.hidden_size, config.classes)
        return [named(logits, "logits", ["batch", "sequence", config.classes])]
    if survey.task == "question-answering":
        both = net.linear(hidden, "qa_outputs", config.hidden_size, 2)
        return [
            named(net.select(both, index, axis=2), name, ["batch", "sequence"])
            for index, name in enumerate(("start_logits", "end_logits"))
        ]
    logits = architecture.classify_text.build(net, config, hidden)
    return [named(logits, "logits", ["batch", architecture.text_classes(config)])]


def _heads(architecture: Architecture) -> dict[str, str]:
    """A pattern for the weights of each task's head."""
    return {
        "fill-mask": architecture.fill_mask.weights,
        "text-classification": architecture.classify_text.weights,
        "text-ranking": architecture.classify_text.weights,
        "token-classification": r"classifier\.(weight|bias)",
        "question-answering": r"qa_outputs\..+",
    }


def _has_any_head(weights: Weights, survey: Survey) -> bool:
    return any(map(weights.has_any, _heads(survey.architecture).values()))


def _check_has_head(weights: Weights, survey: Survey) -> None:
    pattern = _heads(survey.architecture)[survey.task]
    if survey.config.summary_use_proj and not weights.has_any(pattern):
        raise ZooError(
            f"{weights.file} has no weights for a {survey.task} head"
            + (f": it was saved as {name}" if (name := saved_class(survey.document)) else ""),
            "import a checkpoint that is fine-tuned for it, or use `--task feature-extraction`",
        )


def _spare_weights(survey: Survey) -> list[str]:
    architecture = survey.architecture
    spare = [*architecture.spare_weights, architecture.fill_mask.weights]
    if architecture.pooler:
        spare.append(re.escape(architecture.pooler) + r"\.(weight|bias)")
    if survey.task in EMBEDDING_TASKS:
        spare += _heads(architecture).values()
    return spare


def _labels(survey: Survey) -> list[str]:
    if survey.task not in CLASSIFYING_TASKS:
        return []
    config = survey.config
    per_token = survey.task == "token-classification"
    count = config.classes if per_token else survey.architecture.text_classes(config)
    names = config.id2label or {}
    return [str(names.get(str(index), f"LABEL_{index}")) for index in range(count)]


def value_ranges(config: Config, inputs: Sequence[str]) -> dict[str, ValueRange]:
    pad = config.pad_token_id or 0
    ranges = {
        "input_ids": ValueRange(
            0, config.vocab_size - 1, padding=pad if 0 <= pad < config.vocab_size else 0
        ),
        "attention_mask": ValueRange(1, 1, padding=0),
        "token_type_ids": ValueRange(0, config.type_vocab_size - 1, padding=0),
    }
    return {name: ranges[name] for name in inputs}
