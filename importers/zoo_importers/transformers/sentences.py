"""`sentence_embedding`, made by the same layers as in the `checkpoint` importer."""

import onnx_ir as ir

from zoo.plugin import Snapshot, ZooError
from zoo_importers._layers.network import Network
from zoo_importers._layers.pooling import sentence_embedding
from zoo_importers._pretrained.sentence_modules import SentenceModules
from zoo_importers._pretrained.weights.collection import Weights, open_weights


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
    for value in net.op.initializers:
        graph.register_initializer(value)
    graph.extend(net.op.nodes)
    graph.outputs.append(pooled)
