"""The built-in importers, one package a format."""

from collections.abc import Iterator

from zoo.plugin import ImporterSpec, hookimpl


@hookimpl
def zoo_register_importers() -> Iterator[ImporterSpec]:
    yield ImporterSpec(
        name="checkpoint",
        target="zoo_importers.checkpoint.importer:CheckpointImporter",
        description="config.json and weights of BERT, GPT-2 and Llama kin, without torch",
        priority=100,
        revision=2,
    )
    yield ImporterSpec(
        name="onnx",
        target="zoo_importers.onnx.importer:OnnxImporter",
        description="ONNX files from any producer",
        priority=50,
        revision=2,
    )
    yield ImporterSpec(
        name="transformers",
        target="zoo_importers.transformers.importer:TransformersImporter",
        description="any other transformers model, traced through torch",
        priority=75,
        revision=5,
    )
    yield ImporterSpec(
        name="timm",
        target="zoo_importers.timm.importer:TimmImporter",
        description="timm's checkpoints, with their preprocessing and class names",
        priority=80,
    )
    yield ImporterSpec(
        name="torchscript",
        target="zoo_importers.torchscript.importer:TorchScriptImporter",
        description="traced and scripted TorchScript archives, and .pt2",
        priority=5,
        revision=2,
    )
    yield ImporterSpec(
        name="coreml",
        target="zoo_importers.coreml.importer:CoreMlImporter",
        description="Core ML: ML Programs, neural networks, pipelines, linear models and trees",
        priority=40,
        revision=2,
    )
    yield ImporterSpec(
        name="mxnet",
        target="zoo_importers.mxnet.importer:MXNetImporter",
        description="MXNet symbol files with their .params, without MXNet",
        priority=30,
    )
    yield ImporterSpec(
        name="module",
        target="zoo_importers.module.importer:ModuleImporter",
        description="a torch.nn.Module, live or as FILE.py:NAME",
        priority=110,
        objects=("torch.Module",),
    )
