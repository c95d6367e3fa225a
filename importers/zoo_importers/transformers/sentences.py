"""`sentence_embedding`, made by the same layers as in the `checkpoint` importer."""

from collections.abc import Callable
from typing import Any

import onnx_ir as ir
import torch

from zoo.plugin import Snapshot, ZooError
from zoo_importers.checkpoint.graph.network import Network
from zoo_importers.checkpoint.graph.pooling import sentence_embedding
from zoo_importers.checkpoint.reference import pool_row, torch_step
from zoo_importers.checkpoint.sentence_modules import SentenceModules
from zoo_importers.checkpoint.weights.collection import Weights, open_weights


def add_sentence_embedding(graph: ir.Graph, modules: SentenceModules, snapshot: Snapshot) -> None:
    values = {value.name: value for value in (*graph.inputs, *graph.outputs)}
    if not {"attention_mask", "last_hidden_state"} <= values.keys():
        raise ZooError(
            "the model has no tokens and mask to pool into a sentence_embedding",
            "import it without --task, and without its modules.json",
        )
    hidden = values["last_hidden_state"]
    net = Network(Weights({}, ""), ())
    net.inputs["attention_mask"] = values["attention_mask"]
    width = int(str(list(hidden.shape or ())[-1]))
    pooled = sentence_embedding(net, hidden, width, modules, lambda f: open_weights(snapshot, [f]))
    for value in net.op.tape.initializers:
        graph.register_initializer(value)
    graph.extend(net.op.tape.nodes)
    graph.outputs.append(pooled)


def sentence_embedder(modules: SentenceModules, snapshot: Snapshot) -> Callable[[Any, Any], Any]:
    """The same in torch, from the hidden states and the mask."""
    steps = [torch_step(snapshot, step) for step in modules.steps]

    def embed(hidden: Any, mask: Any) -> Any:
        x = torch.stack([pool_row(*row, modules.pooling) for row in zip(hidden, mask, strict=True)])
        for step in steps:
            x = step(x)
        return x

    return embed
