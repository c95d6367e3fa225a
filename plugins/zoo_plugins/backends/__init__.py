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
        self_contained=True,
    )
    yield BackendSpec(
        name="onnxruntime-cuda",
        target="zoo_plugins.backends.ort.cuda:CudaBackend",
        description="ONNX Runtime on an NVIDIA GPU",
        # It asks for onnxruntime-gpu itself, since the other build has to be removed first.
        requires=("onnxruntime",),
        device="cuda",
        alternatives=("tf32=true",),
        self_contained=True,
    )
    yield BackendSpec(
        name="onnxruntime-webgpu",
        target="zoo_plugins.backends.ort.webgpu:WebGpuBackend",
        description="ONNX Runtime on any vendor's GPU, through WebGPU",
        requires=("onnxruntime", "onnxruntime-ep-webgpu>=0.4"),
        device="gpu",
        self_contained=True,
    )
    yield BackendSpec(
        name="onnxruntime-web",
        target="zoo_plugins.backends.ort_web.backend:WebBackend",
        description="ONNX Runtime Web's WebAssembly build, as in a browser",
        finder="zoo_plugins.backends.ort_web.installation:stamp",
        self_contained=True,
    )
    yield BackendSpec(
        name="reference",
        target="zoo_plugins.backends.reference.backend:ReferenceBackend",
        description="ONNX's reference evaluator, in numpy",
        requires=("onnx",),
        self_contained=True,
    )
    yield BackendSpec(
        name="tract",
        target="zoo_plugins.backends.tract_runtime.backend:TractBackend",
        description="tract on the CPU",
        requires=("tract>=0.23.9",),
        self_contained=True,
    )
    yield BackendSpec(
        name="openvino",
        target="zoo_plugins.backends.openvino_runtime.backend:OpenVinoBackend",
        description="OpenVINO on the CPU, in float32",
        requires=("openvino>=2026.5",),
        alternatives=("precision=bf16",),
        self_contained=True,
    )
    yield BackendSpec(
        name="opencv",
        target="zoo_plugins.backends.opencv_runtime.backend:OpenCvBackend",
        description="OpenCV's DNN module on the CPU",
        requires=("opencv-python-headless>=5.1.0.95",),
        self_contained=True,
    )
    yield BackendSpec(
        name="torch-cpu",
        target="zoo_plugins.backends.torch_runtime.backend:CpuBackend",
        description="The graph as a torch module, on the CPU",
        requires=("torch>=2.13",),
        self_contained=True,
    )
    yield BackendSpec(
        name="torch-cuda",
        target="zoo_plugins.backends.torch_runtime.backend:CudaBackend",
        description="The graph as a torch module, on an NVIDIA GPU",
        requires=("torch>=2.13",),
        device="cuda",
        self_contained=True,
    )
    yield BackendSpec(
        name="coreml",
        target="zoo_plugins.backends.coreml_runtime.backend:CoreMLBackend",
        description="Apple's Core ML, on macOS",
        # Elsewhere, installing coremltools would not help.
        requires=('coremltools>=9.0; sys_platform == "darwin"',),
        system="Darwin",
    )
