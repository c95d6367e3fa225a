"""For each reader of ours: a small sound source, and the call that reads it as the product does."""

import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

from support import tokenizers
from support.archives import pack
from support.graphs import parse
from support.media_models import WAVEFORM, chord, media_model, noise_picture
from support.mxnet_files import write_model
from support.onnx_import import request_for
from support.tokenizers import write_json
from zoo._build.convert import Reader as SourceReader
from zoo._catalog.entry import Entry
from zoo._plugins.importers import given_bundle
from zoo._plugins.sources import locate
from zoo._store.cases import Evidence
from zoo._types.model import GraphInfo, TensorInfo
from zoo._verify.inputs import drawn_inputs
from zoo._verify.references import add_evidence
from zoo_importers.torchscript.importer import TorchScriptImporter
from zoo_importers.transformers.importer import TransformersImporter
from zoo_plugins.sources.archives import unpack
from zoo_plugins.tasks.generation.settings import read_settings
from zoo_plugins.tasks.pictures.inputs import picture_inputs
from zoo_plugins.tasks.sound.features import sound_inputs
from zoo_plugins.tasks.sound.reading import read_sound
from zoo_plugins.tasks.tokenization.loading import load_tokenizer


class Reader(NamedTuple):
    write: Callable[[Path], object]
    read: Callable[[Path], object]
    files: str = "*"
    """Those to damage."""


def converting(importer):
    """All that the worker of an import does, up to the saved graph and inputs for it."""

    def read(source):
        entry = Entry(name="damaged", source=str(source), importer=importer)
        build = SourceReader(entry, locate(str(source), source), None, None)
        for graph in build.convert(Path(tempfile.mkdtemp())).graphs:
            next(drawn_inputs(graph, {}))

    return read


def ones(*shape):
    return np.ones(shape, np.float32)


# Checkpoints


def bert_weights():
    tables = {"word": 9, "position": 6, "token_type": 2}
    weights = {f"embeddings.{name}_embeddings.weight": ones(n, 4) for name, n in tables.items()}
    dense = [f"attention.self.{name}" for name in ("query", "key", "value")]
    dense += ["attention.output.dense", "intermediate.dense", "output.dense"]
    layers = {f"encoder.layer.0.{name}": (4, 4) for name in dense}
    for owner in ("embeddings", "encoder.layer.0.attention.output", "encoder.layer.0.output"):
        layers[f"{owner}.LayerNorm"] = (4,)
    for name, shape in layers.items():
        weights |= {f"{name}.weight": ones(*shape), f"{name}.bias": ones(4)}
    return weights


SIZES = {
    "vocab_size": 9,
    "hidden_size": 4,
    "intermediate_size": 4,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "max_position_embeddings": 6,
    "pad_token_id": 0,
}


def write_bert(folder, **changes):
    config = {"model_type": "bert", "architectures": ["BertModel"], "hidden_act": "gelu", **SIZES}
    config |= {"id2label": {"0": "no", "1": "yes"}, "layer_norm_eps": 1e-12, "auto_map": {}}
    write_json(folder / "config.json", config | changes)
    save_file(bert_weights(), folder / "model.safetensors")


def write_llama(folder):
    rope = {"rope_type": "llama3", "factor": 8.0, "original_max_position_embeddings": 4}
    rope |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0}
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], **SIZES}
    config |= {"rope_scaling": rope, "rope_theta": 1e4, "num_key_value_heads": 2, "head_dim": 2}
    write_json(folder / "config.json", config | {"tie_word_embeddings": True})
    weights = {"embed_tokens": ones(9, 4), "norm": ones(4)}
    weights |= {f"layers.0.self_attn.{name}_proj": ones(4, 4) for name in "qkvo"}
    weights |= {f"layers.0.mlp.{name}_proj": ones(4, 4) for name in ("gate", "up", "down")}
    weights |= {f"layers.0.{name}_layernorm": ones(4) for name in ("input", "post_attention")}
    named = {f"model.{name}.weight": array for name, array in weights.items()}
    save_file(named, folder / "model.safetensors")


def write_shards(folder):
    write_bert(folder)
    shard = (folder / "model.safetensors").rename(folder / "model-00001-of-00001.safetensors")
    index = {"weight_map": dict.fromkeys(list(bert_weights())[:2], shard.name)}
    write_json(folder / "model.safetensors.index.json", index)


def write_sentence_model(folder):
    write_bert(folder)
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Dense": "Dense", "3": "Normalize"}
    modules = [{"path": p, "type": f"sentence_transformers.models.{k}"} for p, k in kinds.items()]
    write_json(folder / "modules.json", modules)
    write_json(folder / "1_Pooling/config.json", {"pooling_mode": "mean"})
    write_json(folder / "2_Dense/config.json", {"in_features": 4, "out_features": 2, "bias": False})
    save_file({"linear.weight": ones(2, 4)}, folder / "2_Dense/model.safetensors")


def write_pickle(folder, *, zipped=True, compressed=False, **changes):
    torch = pytest.importorskip("torch")
    write_bert(folder)
    (folder / "model.safetensors").unlink()
    state = {name: torch.tensor(array) for name, array in bert_weights().items()} | changes
    torch.save(state, path := folder / "pytorch_model.bin", _use_new_zipfile_serialization=zipped)
    if compressed:
        with zipfile.ZipFile(path) as old:
            members = {name: old.read(name) for name in old.namelist()}
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as new:
            for name, content in members.items():
                new.writestr(name, content)


# Graphs

BRANCHES = """
    g (bool c, int64[N] ids) => (float[N, 2] y) <float[2, 2] w = {1, 2, 3, 4}> {
        e = Gather <axis = 0> (w, ids)
        y = If (c) <then_branch = t () => (float[N, 2] a) { a = local.scaled <by = 2.0> (e) },
                    else_branch = f () => (float[N, 2] b) {
                        size = Constant <value = int64[1] {2}> ()
                        k = ConstantOfShape <value = float[1] {3}> (size)
                        b = Mul (e, k) }>
    }
    <domain: "local", opset_import: ["": 17]>
    scaled <by> (p) => (q) { k = Constant <value_float: float = @by> () q = Mul (p, k) }"""


def write_onnx(folder):
    model = parse(BRANCHES, domains={"local": 1})
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(ones(2, 2), "w"))
    options = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(model, folder / "model.onnx", **options)


def write_mxnet(folder):
    layers = [
        ("conv", "Convolution", "data w b", {"kernel": (2, 2), "num_filter": 2, "pad": (1, 1)}),
        ("relu", "Activation", "conv", {"act_type": "relu"}),
        ("pool", "Pooling", "relu", {"kernel": (2, 2), "stride": (2, 2), "pool_type": "max"}),
        ("mean", "mean", "pool", {"axis": (2, 3)}),
        ("rows", "Reshape", "mean", {"shape": (0, -1)}),
        ("dense", "FullyConnected", "rows v", {"num_hidden": 3, "no_bias": True}),
        ("soft", "softmax", "dense", {"axis": 1}),
    ]
    write_model(folder, layers, {"w": ones(2, 1, 2, 2), "b": ones(2), "v": ones(3, 2)})
    served = {"inputs": [{"data_name": "data", "data_shape": [1, 1, 4, 4]}]}
    write_json(folder / "signature.json", served)


def write_coreml_program(folder):
    pytest.importorskip("coremltools")
    from support.saved_programs import mb, save_program

    def build(x):
        pooled = mb.reduce_mean(x=mb.conv(x=x, weight=ones(4, 1, 2, 2)), axes=[2, 3])
        return mb.softmax(x=mb.reshape(x=pooled, shape=[2, -1]))

    save_program(folder, build, {"x": ones(1, 1, 4, 4)})


def write_coreml_network(folder):
    pytest.importorskip("coremltools")
    from support.coreml_networks import network

    builder = network({"x": ones(1, 1, 4, 4)})
    builder.add_convolution(
        "conv", 1, 2, 2, 2, 1, 1, "same", 1, ones(2, 2, 1, 2), None, False, False, None, "x", "a"
    )
    builder.add_pooling("pool", 2, 2, 2, 2, "MAX", "VALID", "a", "b")
    builder.add_reshape_static("rows", "b", "c", (1, 8))
    builder.add_inner_product("dense", ones(2, 8), ones(2), 8, 2, True, "c", "y")
    (folder / "model.mlmodel").write_bytes(builder.spec.SerializeToString())


def write_coreml_pipeline(folder):
    pytest.importorskip("coremltools")
    from support.coreml_tables import array, message, model

    x, z, y = {"x": array(2)}, {"z": array(2)}, {"y": {"doubleType": {}}}
    stages = [
        model("scaler", x, z, shiftValue=[1, 2], scaleValue=[3, 4]),
        model("glmRegressor", z, y, weights=[{"value": [1, 2]}], offset=[1]),
    ]
    spec = message(model("pipeline", x, y, models=stages))
    spec.specificationVersion = 1
    (folder / "model.mlmodel").write_bytes(spec.SerializeToString())


def write_torchscript(folder):
    torch = pytest.importorskip("torch")
    from support.torch_archives import traced

    traced(torch.nn.Linear(2, 2), torch.ones(1, 2), path=folder / "model.pt")


def inspecting(importer):
    return lambda folder: importer().inspect(request_for(folder, trusted=True))


# Archives and test data


def archive(kind):
    members = {"net/model.onnx": b"graph" * 9, "net/a/weights": bytes(99), "net/b": "model.onnx"}
    return Reader(
        lambda folder: pack(folder / f"a.{kind}", members),
        lambda folder: unpack(folder / f"a.{kind}", Path(tempfile.mkdtemp(), "out")),
    )


def write_data_set(folder):
    for name, stem in (("x", "input"), ("y", "output")):
        tensor = onnx.numpy_helper.from_array(ones(2, 3), name)
        (folder / f"{stem}_0.pb").write_bytes(tensor.SerializeToString())


def read_bundle(folder):
    x, y = (TensorInfo(name, "float32", ("batch", 3)) for name in "xy")
    evidence = Evidence(bundle=tuple(given_bundle(folder)))
    add_evidence(Path(tempfile.mkdtemp()), [GraphInfo("model", "m.onnx", (x,), (y,))], evidence)


# Text, pictures and sound


def write_tokenizer_json(folder):
    from tokenizers import BertWordPieceTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "##s"]
    BertWordPieceTokenizer({w: n for n, w in enumerate(words)}).save(str(folder / "tokenizer.json"))
    options = {"model_max_length": 8, "mask_token": "[MASK]", "additional_special_tokens": ["<a>"]}
    write_json(folder / "tokenizer_config.json", options)


def tokenizing(model_type):
    def read(folder):
        tokenizer = load_tokenizer(folder, {"model_type": model_type})
        ids = tokenizer.codec.encode("The cats, à Paris [MASK]")
        return tokenizer.join(ids), tokenizer.decode(ids), tokenizer.codec.pieces("the cats")

    return read


PICTURE_SETTINGS = {
    "image_processor_type": "CLIPImageProcessor",
    "size": {"shortest_edge": 8},
    "crop_size": {"height": 8, "width": 8},
    "resample": 3,
    "rescale_factor": 0.004,
    "image_mean": [0.5, 0.5, 0.5],
    "image_std": [0.5, 0.5, 0.5],
}
SOUND_SETTINGS = {
    "feature_extractor_type": "WhisperFeatureExtractor",
    **{"feature_size": 8, "sampling_rate": 16000, "chunk_length": 1, "n_fft": 400},
    **{"hop_length": 160, "padding_value": 0.0, "dither": 0.0},
}
GENERATION_SETTINGS = {"eos_token_id": [1, 2], "suppress_tokens": [3], "repetition_penalty": 1.1}


def write_picture(folder):
    write_json(folder / "assets/preprocessor_config.json", PICTURE_SETTINGS)
    noise_picture(9, 7).save(folder / "picture.png")


def prepare_picture(folder):
    model = media_model(folder)
    return picture_inputs(model, model.graphs[0], folder / "picture.png")


def prepare_sound(folder):
    features = TensorInfo("input_features", WAVEFORM.dtype, ("batch", "bins", "frames"))
    model = media_model(folder, features)
    return sound_inputs(model, model.graphs[0], chord(0.1))


def sound(kind):
    def write(folder):
        pytest.importorskip("soundfile").write(folder / f"sound.{kind}", chord(0.05, 8000), 8000)

    return Reader(write, lambda folder: read_sound(folder / f"sound.{kind}", 16_000))


def settings_file(name, content):
    return lambda folder: write_json(folder / name, content)


CHECKPOINT, COREML = converting("checkpoint"), converting("coreml")
READERS = {
    "config of an encoder": Reader(write_bert, CHECKPOINT, "*.json"),
    "config of a decoder": Reader(write_llama, CHECKPOINT, "*.json"),
    "config for transformers": Reader(write_bert, inspecting(TransformersImporter), "*.json"),
    "safetensors": Reader(write_bert, CHECKPOINT, "*.safetensors"),
    "shard index": Reader(write_shards, CHECKPOINT, "*.index.json"),
    "sentence modules": Reader(write_sentence_model, CHECKPOINT, "*.json"),
    "pickle": Reader(write_pickle, CHECKPOINT, "*.bin"),
    "old pickle": Reader(lambda folder: write_pickle(folder, zipped=False), CHECKPOINT, "*.bin"),
    "deflated pickle": Reader(lambda f: write_pickle(f, compressed=True), CHECKPOINT, "*.bin"),
    "onnx": Reader(write_onnx, converting("onnx"), "*.onnx"),
    "mxnet symbol": Reader(write_mxnet, converting("mxnet"), "*.json"),
    "mxnet params": Reader(write_mxnet, converting("mxnet"), "*.params"),
    "coreml program": Reader(write_coreml_program, COREML, "*.mlmodel"),
    "coreml package": Reader(write_coreml_program, COREML, "*.[jb][si]*"),
    "coreml network": Reader(write_coreml_network, COREML),
    "coreml pipeline": Reader(write_coreml_pipeline, COREML),
    "torchscript": Reader(write_torchscript, inspecting(TorchScriptImporter)),
    "state dict for torchscript": Reader(
        lambda folder: (write_pickle(folder), next(folder.glob("*.bin")).rename(folder / "a.pt")),
        inspecting(TorchScriptImporter),
        "*.pt",
    ),
    **{kind: archive(kind) for kind in ("zip", "tar", "tar.gz", "tar.xz")},
    "npz": Reader(
        lambda folder: np.savez_compressed(folder / "io.npz", x=ones(2, 3), y=ones(2, 3)),
        read_bundle,
    ),
    "data set": Reader(write_data_set, read_bundle),
    "tokenizer.json": Reader(write_tokenizer_json, tokenizing("unknown")),
    "wordpiece": Reader(tokenizers.write_bert_tokenizer, tokenizing("bert")),
    "byte pairs": Reader(tokenizers.write_roberta_tokenizer, tokenizing("roberta")),
    "moses": Reader(tokenizers.write_flaubert_tokenizer, tokenizing("flaubert")),
    "generation settings": Reader(
        settings_file("generation_config.json", GENERATION_SETTINGS),
        lambda folder: read_settings(folder, {}, 0),
    ),
    "pictures": Reader(write_picture, prepare_picture),
    "sound settings": Reader(
        settings_file("assets/preprocessor_config.json", SOUND_SETTINGS), prepare_sound
    ),
    **{kind: sound(kind) for kind in ("wav", "flac", "mp3")},
}
