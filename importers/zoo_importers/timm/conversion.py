"""From a loaded network to its graph, and the settings that prepare a picture for it."""

import json
from pathlib import Path

import onnx_ir as ir
import torch

from zoo.plugin import Conversion, DimRange, Graph, ValueRange, progress
from zoo_importers._torch.export import export
from zoo_importers.timm.network import Network
from zoo_importers.timm.original import Original

_LEAST_SIDE = 32


def convert(network: Network, scratch: Path) -> Conversion:
    progress(f"converting {type(network.model).__name__}")
    channels, height, width = network.recipe["input_size"]
    example = torch.randn(2, channels, height, width, generator=torch.Generator().manual_seed(0))
    (output,) = Original(network).run({"pixel_values": example.numpy()}).values()
    axes, dims = {0: "batch"}, {"batch": DimRange()}
    if not network.model.pretrained_cfg.get("fixed_input_size"):
        axes |= {2: "height", 3: "width"}
        dims |= dict.fromkeys(("height", "width"), DimRange(min(_LEAST_SIDE, height, width)))
    model = export(
        network,
        [example],
        scratch,
        input_names=["pixel_values"],
        output_names=[network.output],
        dynamic_axes={"pixel_values": axes},
    )
    model.graph.name = network.document["architecture"]
    is_flat = output.ndim == 2
    model.graph.outputs[0].shape = ir.Shape(
        ["batch", *(size if is_flat else None for size in output.shape[1:])]
    )
    graph = Graph(
        model=model,
        dims=dims,
        values={"pixel_values": ValueRange(-2, 2)},
        traced_at={dim: example.shape[axis] for axis, dim in axes.items()},
    )
    settings = {
        "image_processor_type": "TimmWrapperImageProcessor",
        "data_config": network.recipe,
        "crop_size": {"height": height, "width": width},
    }
    return Conversion(
        graphs={"model": graph},
        labels=network.labels,
        assets={"preprocessor_config.json": json.dumps(settings, indent=2).encode()},
    )
