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
    for node in net.op.nodes:
        # The layers are written for opset 17, after which a reduction's axes became an input.
        if graph.opset_imports[""] > 17 and (axes := node.attributes.pop("axes", None)):
            numbers = ir.node("Constant", [], {"value_ints": axes.as_ints()})
            graph.append(numbers)
            node.resize_inputs(2)
            node.replace_input_with(1, numbers.outputs[0])
        graph.append(node)
    graph.outputs.append(pooled)
