"""Small files that stand for absurdly much. Each function writes one into a folder."""

import gzip
import io
import struct
import tarfile
import zipfile

import numpy as np
import onnx

from support.archives import pack
from support.graphs import parse, save
from support.mxnet_files import write_model
from support.readers import write_bert, write_coreml_program, write_pickle


def graph(text):
    return lambda folder: save(parse(text, domains={"local": 1}), folder / "model.onnx")


def functions(count, body, last="q = Relu (p)", call="local.f0 (x)", attributes=""):
    """Each function has `body`, in which NEXT is the one after it."""
    bodies = [body.replace("NEXT", f"local.f{number + 1}") for number in range(count)]
    header = '<domain: "local", opset_import: ["": 17, "local": 1]>'
    listed = "".join(
        f"\n{header} f{number} {attributes} (p) => (q) {{ {text} }}"
        for number, text in enumerate([*bodies, last])
    )
    return graph(f"g (bool[1] x) => (bool[1] y) {{ y = {call} }}{listed}")


_BOTH_BRANCHES = "If (p) <then_branch: graph = @g, else_branch: graph = @g>"
doubling_functions = functions(40, "a = NEXT (p) q = NEXT (a)")
doubling_attributes = functions(
    25,
    f"q = NEXT <g = twice () => (bool[1] r) {{ r = {_BOTH_BRANCHES} }}> (p)",
    last=f"q = {_BOTH_BRANCHES}",
    call="local.f0 <g = once () => (bool[1] r) { r = Not (x) }> (x)",
    attributes="<g>",
)


def made_by(node, constants):
    return graph(f"g (float[1] x) => (float[N] y) <{constants}> {{ k = {node} y = Add (x, k) }}")


def overlapping_tensors(folder):
    model = parse("g (float[1] x) => (float[1] y) { y = Relu (x) }")
    for number in range(2000):
        tensor = model.graph.initializer.add(name=f"w{number}", data_type=1, dims=[2**18])
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value="./" * (number % 50) + "weights")
    save(model, folder / "model.onnx")
    (folder / "weights").write_bytes(bytes(2**20))


def sparse_tensor(folder):
    model = parse("g (float[1] x) => (float[1] y) { y = Relu (x) }")
    values = onnx.numpy_helper.from_array(np.float32([1]), "w")
    indices = onnx.numpy_helper.from_array(np.int64([0]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [2**34]))
    save(model, folder / "model.onnx")


def nested_graphs(folder):
    model = parse("g (float[1] x) => (float[1] y) { y = Relu (x) }")
    inner = model.graph
    for _ in range(60):
        inner = inner.node.add(op_type="If").attribute.add(name="then_branch").g
    save(model, folder / "model.onnx")


def nested_coreml(deeper):
    def write(folder):
        from zoo_coreml.library import coremltools

        spec = coremltools().proto.Model_pb2.Model(specificationVersion=1)
        inner = spec
        for _ in range(60):
            inner = deeper(inner)
        (folder / "model.mlmodel").write_bytes(spec.SerializeToString())

    return write


def inner_block(outer):
    if hasattr(outer, "mlProgram"):
        outer = outer.mlProgram.functions["main"].block_specializations["CoreML6"]
    return outer.operations.add(type="cond").blocks.add()


def swelling_blob(folder):
    from zoo_coreml.library import coremltools

    write_coreml_program(folder)
    path = next(folder.rglob("*.mlmodel"))
    spec = coremltools().proto.Model_pb2.Model.FromString(path.read_bytes())
    (block,) = spec.mlProgram.functions["main"].block_specializations.values()
    values = (operation.attributes.get("val") for operation in block.operations)
    weight = next(value for value in values if value and value.HasField("blobFileValue"))
    weight.type.tensorType.dimensions[0].constant.size = 2**32
    path.write_bytes(spec.SerializeToString())


def config(**changes):
    return lambda folder: write_bert(folder, **changes)


def json_file(name, content):
    def write(folder):
        write_bert(folder)
        (folder / name).write_text(content())

    return write


def repeated_number(folder):
    import torch

    table = torch.zeros(1).expand(2**24, 2**10)
    write_pickle(folder, **{"embeddings.word_embeddings.weight": table})


def pickle_with_a_far_index(folder):
    write_pickle(folder)
    (folder / "pytorch_model.bin").write_bytes(b"\x80\x02}r\xff\xff\xff\x7f.")


def claim_size(path, size):
    """Make the first member of a zip file say that it unpacks to `size` bytes."""
    content = bytearray(path.read_bytes())
    struct.pack_into("<I", content, content.index(b"PK\x01\x02") + 24, size)
    path.write_bytes(content)


def swelling_pickle(folder):
    write_pickle(folder, compressed=True)
    claim_size(folder / "pytorch_model.bin", 2**31)


def swelling_zip(folder):
    claim_size(pack(folder / "a.zip", {"model.onnx": b"x"}), 2**31)


def tar_header(kind):
    def write(folder):
        info = tarfile.TarInfo("model.onnx")
        info.type, info.size = kind, 2**32
        (folder / "a.tar.gz").write_bytes(gzip.compress(info.tobuf() + bytes(2048)))

    return write


def safetensors_header(folder):
    write_bert(folder)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", 2**33) + b"{}")


def sparse_params(folder):
    write_model(folder, [("sum", "elemwise_add", "data w", {})], {})
    shapes = struct.pack("<iqq", 2, 0, 2**10) + struct.pack("<iqq", 2, 2**21, 2**10)
    array = struct.pack("<Ii", 0xF993FAC9, 1) + shapes + struct.pack("<iiiiiq", 1, 0, 0, 6, 1, 0)
    names = struct.pack("<QQ", 1, 1) + b"w"
    (folder / "net-0000.params").write_bytes(struct.pack("<QQQ", 0x112, 0, 1) + array + names)


def npz_header(folder):
    header = io.BytesIO()
    declared = {"descr": "<f4", "fortran_order": False, "shape": (2**30, 3)}
    np.lib.format.write_array_header_1_0(header, declared)
    with zipfile.ZipFile(folder / "io.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())


def swelling_npz(folder):
    np.savez_compressed(folder / "io.npz", x=np.zeros(3))
    claim_size(folder / "io.npz", 2**31)
