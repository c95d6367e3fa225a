"""The built-in exporters."""

from collections.abc import Iterator

from zoo.plugin import ExporterSpec, hookimpl


@hookimpl
def zoo_register_exporters() -> Iterator[ExporterSpec]:
    yield ExporterSpec(
        name="onnx",
        target="zoo_plugins.exporters.onnx:OnnxExporter",
        description="one ONNX file, with a sidecar only above 2 GB",
    )
