"""Input past a limit in the manual is refused by name, under a cap on memory and time."""

import tarfile
import tempfile

import pytest

from support import oversized as o
from support.archives import pack
from support.capped import capped, capped_zoo
from support.graphs import parse
from support.importing import stored_files, write_scaling
from support.readers import READERS, converting, read_bundle
from zoo import Zoo, ZooError
from zoo.plugin import load_graph
from zoo_plugins.passes.fold_constants import fold

ONNX, CHECKPOINT, ANY = converting("onnx"), converting("checkpoint"), converting(None)
ZIP, TAR = READERS["zip"].read, READERS["tar.gz"].read
HUGE = "int64[2] size = {100000, 100000}"
ELEMENTS = "limit of 4,294,967,296 elements"
GROWTH = "more than 1,024 MB, the limit"


def zipped(members):
    return lambda folder: pack(folder / "a.zip", members)


CASES = {
    "zip members": (zipped(dict.fromkeys(map(str, range(20_001)), b"")), ZIP, "20,000 files"),
    "zip folders": (zipped({"a/" * 1500 + "b": b""}), ZIP, "limit of 64"),
    "zip name": (zipped({"a" * 5000: b""}), ZIP, "name that is too long"),
    "zip size": (o.swelling_zip, ZIP, GROWTH),
    "tar size": (o.tar_header(tarfile.REGTYPE), TAR, GROWTH),
    "tar long name": (o.tar_header(tarfile.GNUTYPE_LONGNAME), TAR, "limit of 1 MB"),
    "tar attributes": (o.tar_header(tarfile.XHDTYPE), TAR, "limit of 1 MB"),
    "subgraphs": (o.nested_graphs, ONNX, "limit of 100 protobuf levels"),
    "chain of functions": (o.functions(2000, "q = NEXT (p)"), ONNX, "limit of 64 levels"),
    "doubling functions": (o.doubling_functions, ONNX, "limit of 1,000,000 nodes"),
    "doubling attributes": (o.doubling_attributes, ONNX, "limit of 1,000,000 nodes"),
    "overlapping tensors": (o.overlapping_tensors, ONNX, GROWTH),
    "sparse tensor": (o.sparse_tensor, ONNX, "limit of 268,435,456 elements"),
    "ConstantOfShape": (o.made_by("ConstantOfShape (size)", HUGE), ONNX, ELEMENTS),
    "Expand": (o.made_by("Expand (x, size)", HUGE), ONNX, ELEMENTS),
    "Tile": (o.made_by("Tile (x, size)", HUGE), ONNX, ELEMENTS),
    "Range": (
        o.made_by("Range (a, b, a)", "float a = {1}, float b = {10000000000}"),
        ONNX,
        ELEMENTS,
    ),
    "input": (
        o.graph("g (float[100000, 100000] x) => (float[A, B] y) { y = Relu (x) }"),
        ONNX,
        "268,435,456 elements in all inputs",
    ),
    "JSON depth": (o.json_file("config.json", lambda: "[" * 10**5), CHECKPOINT, "limit of 64"),
    "JSON size": (o.json_file("config.json", lambda: " " * 2**26 + "{}"), ANY, "limit of 64 MB"),
    "safetensors header": (o.safetensors_header, CHECKPOINT, "up to 100,000,000 bytes"),
    "sparse params": (o.sparse_params, converting("mxnet"), GROWTH),
    "npz header": (o.npz_header, read_bundle, r"declares float32\[1073741824, 3\]"),
    "npz size": (o.swelling_npz, read_bundle, GROWTH),
}
WITH_TORCH = {
    "layers": (o.config(num_hidden_layers=10**9), ANY, "limit is 1,000"),
    "inner layers": (o.config(a={"depths": [2, 10**6]}), converting("transformers"), "is 1,000"),
    "labels": (o.config(num_labels=10**10), ANY, "limit is 4,194,304"),
    "width": (o.config(vocab_size=10**10), ANY, "268,435,456 values, the limit"),
    "view of one number": (o.repeated_number, CHECKPOINT, GROWTH),
    "pickle size": (o.swelling_pickle, CHECKPOINT, GROWTH),
    "pickle size in torch": (o.swelling_pickle, converting("transformers"), GROWTH),
    "pickle index": (o.pickle_with_a_far_index, CHECKPOINT, "numbers more objects than it holds"),
}
WITH_COREML = {
    "pipelines": (o.nested_coreml(lambda spec: spec.pipeline.models.add()), ANY, "limit of 100"),
    "blob": (o.swelling_blob, ANY, GROWTH),
    "blocks": (o.nested_coreml(o.inner_block), ANY, "limit of 100"),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.mark.parametrize("name", CASES | WITH_TORCH | WITH_COREML)
def test_input_past_a_limit_is_refused(folder, name):
    # Libraries are loaded first, since they are no part of the input's cost.
    if name in WITH_TORCH:
        pytest.importorskip("transformers.models.bert.modeling_bert")
    if name in WITH_COREML:
        pytest.importorskip("coremltools")
    write, read, limit = (CASES | WITH_TORCH | WITH_COREML)[name]
    write(folder)
    with capped(), pytest.raises(ZooError, match=limit) as raised:
        read(folder)
    assert raised.value.hint


def test_input_just_within_the_limits_is_taken(folder):
    o.functions(18, "a = NEXT (p) q = NEXT (a)")(folder)
    ONNX(folder)
    o.made_by("ConstantOfShape (size)", "int64[2] size = {262144, 16384}")(folder)
    ONNX(folder)


@pytest.mark.parametrize(
    ("node", "constants"),
    [
        ("Range (a, b, a)", "float a = {1}, float b = {2000000000}"),
        ("Tile (a, size)", "float[1] a = {1}, int64[1] size = {2000000000}"),
        ("Pad (a, pads)", "float[1] a = {1}, int64[2] pads = {0, 2000000000}"),
    ],
)
def test_folding_does_not_compute_a_large_constant(caplog, node, constants):
    text = f"g (float[1] x) => (float[N] y) <{constants}> {{ k = {node} y = Add (x, k) }}"
    model = load_graph(parse(text))
    with capped():
        fold(model)
    assert model.graph[0].op_type == node.split()[0]
    assert "allocate" not in caplog.text  # onnxscript logs a MemoryError, and goes on.


def test_the_command_refuses_and_the_last_good_model_stays(folder, own_store):
    path = write_scaling(folder / "model.onnx")
    Zoo().import_model(str(path))
    before = stored_files(own_store)
    o.doubling_functions(folder)
    done = capped_zoo("import", path, "--force")
    assert (done.code, stored_files(own_store)) == (3, before)
    assert "1,000,000" in done.err


def test_a_size_that_is_too_large_to_try_is_said(folder):
    path = write_scaling(folder / "model.onnx")
    done = capped_zoo("import", path, "--dim", "batch=2000000000", "--json")
    assert done.json["models"][0]["verification"]["status"] == "unverified"
    assert "268,435,456 elements" in done.out
