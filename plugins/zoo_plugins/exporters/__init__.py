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
    yield ExporterSpec(
        name="coreml",
        target="zoo_plugins.exporters.coreml.exporter:CoreMLExporter",
        description="an ML Program for iOS and macOS, in float16 unless told otherwise",
        requires=("coremltools>=9.0",),
        fixed_sizes=True,
    )
    yield ExporterSpec(
        name="genai",
        target="zoo_plugins.exporters.genai.exporter:GenaiExporter",
        description="a language model's folder for onnxruntime-genai",
        for_loader=True,
    )
    yield ExporterSpec(
        name="transformers.js",
        target="zoo_plugins.exporters.transformers_js.exporter:TransformersJsExporter",
        description="a folder that transformers.js opens, in a browser or in Node",
        for_loader=True,
    )
