"""A path inside a model never leads out of its folder, though the file out there is sound."""

import json
import shutil
import tempfile

import numpy as np
import onnx
import pytest

from support import readers
from support.archives import pack
from support.command_line import zoo
from support.graphs import parse, save
from support.importing import scaling, stored_files, write_scaling
from support.readers import converting
from zoo import Zoo, ZooError
from zoo._verify.case_files import read_value

WAYS = ["parent", "through a folder", "backslashes", "absolute", "link", "linked folder"]


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for name in ("source", "outside"):
        (tmp_path / name).mkdir()
    return tmp_path / "source"


def way_out(way, folder, name):
    """Move a file or folder outside, and give a path that leads from `folder` to it."""
    outside = folder.parent / "outside"
    shutil.move(folder / name, outside / name)
    if way == "link":
        (folder / name).symlink_to(outside / name)
        return name
    (folder / "linked").symlink_to(outside)
    return {
        "parent": f"../outside/{name}",
        "through a folder": f"a/../../outside/{name}",
        "backslashes": f"..\\outside\\{name}",
        "absolute": str(outside / name),
        "linked folder": f"linked/{name}",
    }[way]


def replace_in(path, old, new):
    assert json.dumps(old) in path.read_text()
    path.write_text(path.read_text().replace(json.dumps(old), json.dumps(new)))


def assert_refused(folder):
    with pytest.raises(ZooError, match="leads outside the model's folder"):
        converting(None)(folder)


def make_external(tensor, location):
    tensor.CopyFrom(onnx.TensorProto(name=tensor.name, data_type=1, dims=[1], data_location=1))
    tensor.external_data.add(key="location", value=location)


def in_a_default_graph(model):
    default = model.functions[0].attribute_proto.add(name="g", type=onnx.AttributeProto.GRAPH)
    return default.g.initializer.add(name="v")


PLACES = {
    "initializer": lambda model: model.graph.initializer[0],
    "subgraph": lambda model: model.graph.node[1].attribute[0].g.initializer.add(name="v"),
    "attribute": lambda model: model.graph.node[1].attribute[1].g.node[1].attribute[0].t,
    "list": lambda model: model.graph.node[0].attribute.add(name="a", type=9).tensors.add(),
    "sparse": lambda model: model.graph.sparse_initializer.add().values,
    "function": lambda model: model.functions[0].node[1].attribute.add(name="a", type=4).t,
    "default": lambda model: model.functions[0].attribute_proto.add(name="a", type=4).t,
    "default graph": in_a_default_graph,
}


def write_escaping_onnx(folder, way="parent", place="initializer"):
    (folder / "weights").write_bytes(bytes(4))
    model = parse(readers.BRANCHES, domains={"local": 1})
    make_external(PLACES[place](model), way_out(way, folder, "weights"))
    return save(model, folder / "model.onnx")


@pytest.mark.parametrize(
    ("way", "place"), [*((way, "initializer") for way in WAYS), *(("parent", p) for p in PLACES)]
)
def test_external_data(folder, way, place):
    write_escaping_onnx(folder, way, place)
    assert_refused(folder)


@pytest.mark.parametrize("way", WAYS)
def test_a_shard(folder, way):
    readers.write_shards(folder)
    shard = "model-00001-of-00001.safetensors"
    replace_in(folder / "model.safetensors.index.json", shard, way_out(way, folder, shard))
    assert_refused(folder)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("module", ["1_Pooling", "2_Dense"])
def test_a_sentence_module(folder, way, module):
    readers.write_sentence_model(folder)
    replace_in(folder / "modules.json", module, way_out(way, folder, module))
    assert_refused(folder)


@pytest.mark.parametrize("name", ["Data", "Data/com.apple.CoreML/weights"])
def test_a_linked_folder_of_a_core_ml_package(folder, name):
    readers.write_coreml_program(folder)
    inner = folder / "model.mlpackage" / name
    inner.symlink_to(shutil.move(inner, folder.parent / "outside"))
    assert_refused(folder)


def test_a_link_to_itself_is_a_missing_file(folder):
    readers.write_onnx(folder)
    (folder / "weights").unlink()
    (folder / "weights").symlink_to("weights")
    with pytest.raises(ZooError, match="weights, which is missing"):
        converting(None)(folder)


@pytest.mark.parametrize("kind", ["tensor", "sequence", "map"])
def test_test_data_reads_nothing_from_the_working_directory(folder, monkeypatch, kind):
    monkeypatch.chdir(folder.parent / "outside")
    np.float32([7]).tofile("private")
    make_external(tensor := onnx.TensorProto(), "private")
    sequence = onnx.SequenceProto(elem_type=onnx.SequenceProto.TENSOR, tensor_values=[tensor])
    mapping = onnx.MapProto(key_type=onnx.TensorProto.INT64, keys=[0], values=sequence)
    value = {"tensor": tensor, "sequence": sequence, "map": mapping}[kind]
    (folder / "input_0.pb").write_bytes(value.SerializeToString())
    with pytest.raises(ZooError, match="keeps its data in another file"):
        read_value(folder / "input_0.pb", kind)


@pytest.mark.parametrize(
    "command",
    [("coverage", "report"), ("diff", "--backend", "reference"), ("export", "-o", "out")],
    ids=lambda command: command[0],
)
def test_commands_that_take_a_file(folder, command):
    done = zoo(*command, write_escaping_onnx(folder), "--json", expect=3)
    assert "leads outside the model's folder" in done.json["error"]["message"]


def test_an_archive_leaves_the_last_good_model(folder, own_store):
    Zoo().import_model(str(write_scaling(folder / "net.onnx")))
    before = stored_files(own_store)
    escaping = {"net.onnx": scaling(3), str(folder / "escaped"): b"x"}
    done = zoo("import", pack(folder / "net.tar.gz", escaping), "--force", "--json", expect=3)
    assert "leads outside its folder" in done.json["error"]["message"]
    assert stored_files(own_store) == before
    assert not (folder / "escaped").exists()
