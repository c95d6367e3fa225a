"""From a planned pair of files to the graph, its labels and its preprocessing."""

import json
import posixpath

import onnx_ir as ir

from zoo.plugin import Conversion, ImportRequest, Plan, note
from zoo_importers.mxnet.checks import input_nodes, parse_attributes
from zoo_importers.mxnet.examples import example_shapes
from zoo_importers.mxnet.params import Sizes, read_params
from zoo_importers.mxnet.pictures import LABELS, PREPROCESSING, read_labels, takes_raw_pixels
from zoo_importers.mxnet.signature import translate
from zoo_importers.mxnet.symbol import read_symbol
from zoo_importers.mxnet.translation import Checkpoint


def convert(request: ImportRequest, plan: Plan) -> Conversion:
    snapshot, (symbol_file, params_file, *beside) = request.snapshot, plan.files
    folder = posixpath.dirname(symbol_file)
    symbol = read_symbol(snapshot.fetch(symbol_file), symbol_file)
    weights = read_params(snapshot.fetch(params_file), params_file)
    checkpoint = Checkpoint(symbol, parse_attributes(symbol), weights, params_file)
    inputs = input_nodes(symbol, weights, params_file)
    examples = example_shapes(inputs, snapshot, folder)
    graph = translate(checkpoint, inputs, request.inputs, examples).graph()
    floats = {each.dtype.name for each in weights.values() if "float" in each.dtype.name}
    if others := sorted(floats - {"float32"}):
        note(f"its {' and '.join(others)} weights are computed in float32")

    labels, assets = [], {}
    if (synset := posixpath.join(folder, LABELS)) in beside:
        labels = _fitting(read_labels(snapshot.fetch(synset)), graph.model.graph.outputs[0])
    is_for_pictures = (plan.task or "").startswith("image-") and len(inputs) == 1
    if is_for_pictures and posixpath.join(folder, PREPROCESSING) not in beside:
        (name,) = inputs
        assets = _preprocessing(checkpoint, name, examples[name])
    return Conversion(graphs={"model": graph}, labels=labels, assets=assets)


def _fitting(labels: list[str], scores: ir.Value) -> list[str]:
    shape = scores.shape or ir.Shape([])
    if len(shape) > 1 and isinstance(shape[1], int) and shape[1] != len(labels):
        note(f"left out {LABELS}: it has {len(labels)} lines for {shape[1]} classes")
        return []
    return labels


def _preprocessing(checkpoint: Checkpoint, name: str, example: Sizes) -> dict[str, bytes]:
    if not takes_raw_pixels(checkpoint.symbol, checkpoint.weights, name):
        note(
            f"MXNet's files do not say how pictures are scaled: for `zoo run --image`, put a "
            f"{PREPROCESSING} beside them (docs/reference/importers/mxnet.md has an example)"
        )
        return {}
    note("the network subtracts its own mean, so it gets pictures as RGB from 0 to 255")
    settings: dict[str, object] = {"rescale_factor": 1}
    if len(example) == 4 and all(example[1:]):
        settings["size"] = example[2:] if example[1] in (1, 3) else example[1:3]
    return {PREPROCESSING: json.dumps(settings).encode()}
