"""From a loaded network to its graph, and the settings that prepare a picture for it."""

import json
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir
import torch

from zoo.plugin import Conversion, DimRange, Graph, ValueRange, progress
from zoo_importers._torch.recording import record
from zoo_importers._torch.routes import Route
from zoo_importers.timm.network import Network
from zoo_importers.timm.original import Original


def convert(network: Network, scratch: Path, routes: Sequence[Route]) -> Conversion:
    """Only the batch is free: the recipe brings every picture to one size."""
    progress(f"converting {type(network.model).__name__}")
    example = torch.randn(
        2, *network.recipe["input_size"], generator=torch.Generator().manual_seed(0)
    )
    (output,) = Original(network).run({"pixel_values": example.numpy()}).values()
    inputs, shapes = {"pixel_values": example}, {"pixel_values": ("batch", *example.shape[1:])}
    recording = record(network, inputs, shapes, [network.output], scratch, routes)
    model = recording.model
    model.graph.name = network.document["architecture"]
    model.graph.outputs[0].shape = ir.Shape(["batch", *output.shape[1:]])
    graph = Graph(
        model=model,
        dims={"batch": DimRange()},
        values={"pixel_values": ValueRange(-2, 2)},
        traced_at={"batch": len(example)},
        thresholds={dim: sorted(sizes) for dim, sizes in recording.thresholds.items()},
        route=recording.route.value,
    )
    settings = {"image_processor_type": "TimmWrapperImageProcessor", "data_config": network.recipe}
    return Conversion(
        graphs={"model": graph},
        labels=network.labels,
        assets={"preprocessor_config.json": json.dumps(settings, indent=2).encode()},
    )
