"""A model's graphs, under the names and with the signatures that transformers.js expects."""

import math
import sys
from collections.abc import Iterator
from pathlib import Path

import onnx_ir as ir

from zoo.graph import Builder, Names, all_graphs, dimension_names, values_of
from zoo.plugin import DimRange, GraphInfo, Model, Stamp, ZooError, kv_cache, load_graph
from zoo_plugins.exporters.onnx import SMALLEST_EXTERNAL, save_in_one_file
from zoo_plugins.exporters.transformers_js.merging import EARLIER_SOURCE, merge_first_step
from zoo_plugins.exporters.transformers_js.tokenizer import longest_row
from zoo_plugins.passes.lowering.block_quantized import LowerBlockQuantized
from zoo_plugins.passes.lowering.group_query_attention import APPENDS, LowerGroupQueryAttention
from zoo_plugins.tasks.stored_model import named_graph, read_json
from zoo_plugins.tasks.text.model import TextModel, idle_text_model

DTYPES = {"float32": "fp32", "float16": "fp16", "int8": "q8", "int4": "q4"}
_SUFFIXES = {"float32": "", "float16": "_fp16", "int8": "_quantized", "int4": "_q4"}
_STEMS = {"encoder": "encoder_model", "decoder": "decoder_model_merged"}
_SLICE_TAKES_INPUTS_SINCE = 10
SIDECAR_BYTES = 2**30
"""A browser reads each file into one buffer, which holds less than 2 GB."""


class _LowerLookups(LowerBlockQuantized):
    """The WebAssembly build that the loader brings has the product, and not the lookup."""

    def matches(self, node: ir.Node, opset: int) -> bool:
        return node.op_type == "GatherBlockQuantized" and super().matches(node, opset)


def write_graphs(
    model: Model, precision: str, folder: Path, sidecars: dict[str, int]
) -> dict[str, Path]:
    """The files by graph. `sidecars` gains the count for each file that has any."""
    graphs = {graph.name: _loaded(model, graph) for graph in model.graphs}
    dims = {graph.name: dict(graph.dims) for graph in model.graphs}
    if "decoder" in graphs and merge_first_step(graphs["encoder"], graphs["decoder"]):
        dims["decoder"][EARLIER_SOURCE] = DimRange(0)

    def saved(name: str, graph: ir.Model, stamp: Stamp) -> Path:
        path = folder / "onnx" / f"{_STEMS.get(name, name)}{_SUFFIXES[precision]}.onnx"
        if not save_in_one_file(graph, path, stamp):
            sidecars[path.name] = _save_with_sidecars(graph, path)
        return path

    if "text_model" in graphs:  # `pipeline()` opens only this one.
        saved("model", _both_towers(model), Stamp())
    paths = {}
    for info in model.graphs:
        graph, sizes = graphs.pop(info.name), dims[info.name]
        if (batch := _batch_of_the_cache(graph)) is not None:
            _rename_dimension(graph, batch, "batch_size")
            sizes = {"batch_size" if dim == batch else dim: sizes[dim] for dim in sizes}
        stamp = Stamp(model.task, model.labels, sizes, info.conditions)
        paths[info.name] = saved(info.name, graph, stamp)
    return paths


def _loaded(model: Model, info: GraphInfo) -> ir.Model:
    graph = load_graph(Path(info.path))
    _LowerLookups()(graph)
    if any(APPENDS in node.metadata_props for node in graph.graph):
        # zoo's form of it has an input that the loader's onnxruntime does not know yet.
        LowerGroupQueryAttention()(graph)
    ids = next((value for value in graph.graph.inputs if value.name == "input_ids"), None)
    if ids is not None and info is model.graphs[0] and not kv_cache.carried(info):
        _close_cut_rows(graph.graph, ids, idle_text_model(model))
    return graph


def _close_cut_rows(graph: ir.Graph, ids: ir.Value, model: TextModel) -> None:
    """transformers.js cuts a long text after it has closed it, so that `[SEP]` is lost.

    A row that opens as a text does, and is full and unpadded, gets it back as its last token.
    """
    tokenizer, longest = model.tokenizer, longest_row(model)
    opener, closer = tokenizer.single[0].token_id, tokenizer.single[-1].token_id
    padding = tokenizer.special_id("pad_token")
    if opener is None or closer is None or padding is None or not longest:
        return
    if graph.opset_imports.get("", 0) < _SLICE_TAKES_INPUTS_SINCE:
        return
    op, readers = Builder("closing"), list(ids.uses())

    def part(start: int, stop: int) -> ir.Value:
        return op.Slice(ids, op.constant([start]), op.constant([stop]), op.constant([1]))

    def is_token(tokens: ir.Value, token: int) -> ir.Value:
        return op.Equal(tokens, op.constant(token, ids.dtype))

    last = part(-1, sys.maxsize)
    is_full = op.Equal(op.Gather(op.Shape(ids), op.constant(1)), op.constant(longest))
    is_text = op.And(is_token(part(0, 1), opener), op.Not(is_token(last, padding)))
    last = op.Where(op.And(is_full, is_text), op.constant(closer, ids.dtype), last)
    closed = op.Concat(part(0, -1), last, axis=1)
    closed.type, closed.shape, names = ids.type, ids.shape, Names(graph)
    for node in op.nodes:
        names.adopt(node)
    graph.insert_before(graph[0], op.nodes)
    for node, index in readers:
        if node.op_type != "Shape":
            node.replace_input_with(index, closed)


def _batch_of_the_cache(model: ir.Model) -> str | None:
    """transformers.js gives every free size of an empty cache 0, unless it is `batch_size`."""
    shapes = (value.shape for value in model.graph.inputs if kv_cache.is_cache(str(value.name)))
    batch = next((shape[0] for shape in shapes if shape and len(shape) == 4), None)
    return batch.value if isinstance(batch, ir.SymbolicDim) else None


def _rename_dimension(model: ir.Model, old: str, new: str) -> None:
    for value in (value for graph in all_graphs(model) for value in values_of(graph)):
        if value.shape is not None and old in dimension_names(value):
            value.shape = ir.Shape([new if dim == old else dim for dim in value.shape])


def _both_towers(model: Model) -> ir.Model:
    """One graph that scores each picture against each text."""
    numbers = read_json(model.assets / "logits_config.json")
    if "scale" not in numbers:
        raise ZooError(
            f"{model.name} has no logits_config.json, so nothing says how sure a cosine is",
            "import the checkpoint that it was exported from",
        )
    whole, seeing = (_loaded(model, named_graph(model, n)) for n in ("text_model", "vision_model"))
    if whole.opset_imports[""] != seeing.opset_imports[""]:
        raise ZooError(
            f"{model.name}'s two graphs have different opsets, and so cannot be joined",
            "import it with `--opset` at the higher of them",
        )
    graph, names, op = whole.graph, Names(whole.graph), Builder("similarity")
    for name in {name for value in seeing.graph.inputs for name in dimension_names(value)}:
        _rename_dimension(seeing, name, f"image_{name}")
    whole.opset_imports.update(seeing.opset_imports)
    whole.functions.update(seeing.functions)
    nodes, weights = list(seeing.graph), list(seeing.graph.initializers.values())
    inputs, outputs = list(seeing.graph.inputs), list(seeing.graph.outputs)
    for part in (seeing.graph.inputs, seeing.graph.outputs, seeing.graph.initializers):
        part.clear()
    seeing.graph.remove(nodes)
    for weight in weights:
        weight.name = names.claim(str(weight.name))
        graph.register_initializer(weight)
    embeds = {str(value.name): value for value in (*graph.outputs, *outputs)}
    texts, pictures = (
        op.LpNormalization(op.Cast(embeds[name], to=ir.DataType.FLOAT), axis=-1)
        for name in ("text_embeds", "image_embeds")
    )
    scale, bias = (op.constant(float(numbers.get(key, 0))) for key in ("scale", "bias"))
    by_picture = op.Add(op.Mul(op.MatMul(pictures, op.Transpose(texts)), scale), bias)
    made = {"logits_per_image": by_picture, "logits_per_text": op.Transpose(by_picture)}
    made |= {"text_embeds": texts, "image_embeds": pictures}
    for node in (*nodes, *op.nodes):
        names.adopt(node)
    graph.extend([*nodes, *op.nodes])
    graph.inputs.extend(inputs)
    graph.outputs.clear()
    for name, value in embeds.items():
        value.name = names.claim(f"unscaled_{name}")
    for name, value in made.items():
        value.name, value.dtype, value.shape = name, ir.DataType.FLOAT, ir.Shape([None, None])
        graph.outputs.append(value)
    return whole


def _save_with_sidecars(model: ir.Model, path: Path) -> int:
    count = 0
    for count, values in enumerate(_shards(model), 1):
        name = f"{path.name}_data" + (f"_{count - 1}" if count > 1 else "")
        tensors = [value.const_value for value in values if value.const_value is not None]
        written = ir.external_data.convert_tensors_to_external(tensors, path.parent, name)
        for value, tensor in zip(values, written, strict=True):
            value.const_value = tensor
    ir.save(model, path)
    return count


def _shards(model: ir.Model) -> Iterator[list[ir.Value]]:
    """The weights for each sidecar. The small ones are read in, to stay in the graph's file."""
    shard: list[ir.Value] = []
    size = math.inf
    for value in (value for graph in model.graphs() for value in graph.initializers.values()):
        if (tensor := value.const_value) is None:
            continue
        if tensor.nbytes < SMALLEST_EXTERNAL:
            if isinstance(tensor, ir.ExternalTensor):
                value.const_value = ir.external_data.convert_tensors_from_external([tensor])[0]
            continue
        if size + tensor.nbytes > SIDECAR_BYTES:
            yield from [shard] if shard else []
            shard, size = [], 0
        shard.append(value)
        size += tensor.nbytes
    yield from [shard] if shard else []
