import random
import tracemalloc
import zipfile

import pytest

from support.archives import pack
from zoo._base import expansion
from zoo.plugin import ZooError
from zoo_plugins.sources import archives
from zoo_plugins.sources.archives import unpack

KINDS = ["zip", "tar", "tar.gz", "tar.bz2", "tar.xz"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_top_folder_and_the_litter_of_macos_are_dropped(tmp_path, kind):
    members = {
        "./net/m.onnx": b"graph",
        "net\\data\\w": b"weights",
        "net/copy.onnx": "m.onnx",
        "net/._m.onnx": b"",
        "__MACOSX/net/x": b"",
        ".DS_Store": b"",
    }
    root = unpack(pack(tmp_path / f"a.{kind}", members), tmp_path / "out")
    files = [path for path in root.rglob("*") if path.is_file() and not path.is_symlink()]
    assert {path.relative_to(root).as_posix(): path.read_bytes() for path in files} == {
        "m.onnx": b"graph",
        "copy.onnx": b"graph",
        "data/w": b"weights",
    }


@pytest.mark.parametrize("kind", ["zip", "tar"])
@pytest.mark.parametrize(
    "members",
    [
        {"../escaped": b"x"},
        {"a\\..\\..\\escaped": b"x"},
        {"{tmp}/escaped": b"x"},
        {"link": "../private"},
        {"up": "..", "up/escaped": b"x"},
    ],
)
def test_nothing_leads_out_of_the_folder(tmp_path, kind, members):
    (tmp_path / "private").write_text("private")
    members = {name.format(tmp=tmp_path): content for name, content in members.items()}
    with pytest.raises(ZooError, match="leads outside"):
        unpack(pack(tmp_path / f"a.{kind}", members), tmp_path / "out")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_truncated_archive_is_refused(tmp_path, kind):
    archive = pack(tmp_path / f"a.{kind}", {"m.onnx": random.Random(0).randbytes(50_000)})
    archive.write_bytes(archive.read_bytes()[:25_000])
    with pytest.raises(ZooError, match="truncated"):
        unpack(archive, tmp_path / "out")


def test_a_gzip_with_a_changed_byte_is_refused(tmp_path):
    archive = pack(tmp_path / "a.tar.gz", {"m.onnx": random.Random(0).randbytes(50_000)})
    data = bytearray(archive.read_bytes())
    data[25_000] ^= 1
    archive.write_bytes(data)
    with pytest.raises(ZooError, match="damaged"):
        unpack(archive, tmp_path / "out")


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"zeros": bytes(4 << 20)}, "more than 1 MB"),
        (dict.fromkeys("abcd", b""), "more than 3 files"),
        ({"a": b"", "a/b": b""}, "a file and a folder of one name"),
        ({".hidden": b""}, "no files"),
    ],
)
def test_an_archive_that_is_no_model_is_refused(tmp_path, monkeypatch, members, message):
    monkeypatch.setattr(expansion, "ALWAYS_ALLOWED_BYTES", 1 << 20)
    monkeypatch.setattr(archives, "MAX_MEMBERS", 3)
    with pytest.raises(ZooError, match=message):
        unpack(pack(tmp_path / "a.tar.gz", members), tmp_path / "out")


@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_that_cannot_be_unpacked_in_bounded_memory_is_refused(tmp_path, method):
    with zipfile.ZipFile(tmp_path / "a.zip", "w", method) as zipped:
        zipped.writestr("liar", bytes(4 << 20))
        zipped.getinfo("liar").file_size = 10

    tracemalloc.start()
    try:
        with pytest.raises(ZooError, match="bzip2 or LZMA"):
            unpack(tmp_path / "a.zip", tmp_path / "out")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 << 20
