"""The built-in backends."""

from collections.abc import Iterator

from zoo.plugin import BackendSpec, hookimpl


@hookimpl
def zoo_register_backends() -> Iterator[BackendSpec]:
    yield BackendSpec(
        name="onnxruntime",
        target="zoo_plugins.backends.ort.backend:CpuBackend",
        description="ONNX Runtime on the CPU",
        requires=("onnxruntime",),
    )
    yield BackendSpec(
        name="reference",
        target="zoo_plugins.backends.reference.backend:ReferenceBackend",
        description="ONNX's reference evaluator, in numpy",
        requires=("onnx",),
    )
