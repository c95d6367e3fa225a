import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from zoo.plugin import FileInfo, ZooError
from zoo_plugins.sources import folder
from zoo_plugins.sources.local import LocalSource


@pytest.fixture
def base(tmp_path):
    for name in ("my net/model.onnx", "my net/data/w.bin", "my net/.git/HEAD", "det.v2.onnx"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(b"abc")
    (tmp_path / "out").mkdir()
    return tmp_path.resolve()


def snapshot(text, base):
    return LocalSource().snapshot(LocalSource().locate(text, base))


def test_every_spelling_of_a_path_is_one_source(base, monkeypatch):
    monkeypatch.setenv("HOME", str(base))
    path = base / "my net" / "model.onnx"
    relative = ("my net/model.onnx", "./out/../my net/model.onnx", "my net\\model.onnx")
    for text in (*relative, "~/my net/model.onnx", str(path), path.as_uri()):
        location = LocalSource().locate(text, base)
        assert (location.source, location.name, location.remote) == (str(path), "my net", False)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("det.v2.onnx", "det.v2"),
        ("my net/", "my net"),
        ("./net/onnx/model.onnx", "net"),
        ("./net/model.safetensors.index.json", "net"),
        ("./net.tar.gz", "net"),
        ("./hub/models--org--bert/snapshots/0123", "bert"),
        ("./hub/models--org--bert/snapshots/0123/onnx/model.onnx", "bert"),
    ],
)
def test_the_default_name_says_something(base, text, name):
    assert LocalSource().locate(text, base).name == name


@pytest.mark.parametrize(
    "text",
    ["org/name", "gpt2", "org/m.onnx", "out/name", "s3://b/m.onnx", "hf.co/o/n/blob/main/m.onnx"],
)
def test_text_that_may_be_remote_is_left_to_other_sources(base, text):
    assert LocalSource().locate(text, base) is None


@pytest.mark.parametrize(
    "text", ["./gone", "gone.onnx", "out/gone.pt", "out/a/b", "a b/c.onnx", "~nobody-here/x"]
)
def test_a_missing_path_is_still_a_path(base, text):
    with pytest.raises(ZooError, match="does not exist"):
        snapshot(text, base)


def test_a_misspelt_path_gets_the_nearest_one(base):
    with pytest.raises(ZooError) as caught:
        snapshot("./my nte/model.onnx", base)
    assert caught.value.hint == f"did you mean {base / 'my net'}?"


def test_a_file_is_singled_out_among_its_neighbours(base):
    found = snapshot("my net/model.onnx", base)
    assert (found.root, found.file, found.revision) == (base / "my net", "model.onnx", None)
    assert dict(found.files) == {"model.onnx": FileInfo(size=3), "data/w.bin": FileInfo(size=3)}
    assert not any(name in found.files for name in ("../det.v2.onnx", "data", "a\0", "x" * 5000))


def test_a_huge_folder_is_listed_from_the_top_and_only_so_far(base, monkeypatch):
    monkeypatch.setattr(folder, "MAX_LISTED", 2)
    files = snapshot(".", base).files
    assert list(files) == ["det.v2.onnx"]
    assert "my net/data/w.bin" in files


def test_the_links_of_the_hubs_cache_are_followed_and_others_are_not(base):
    repository = base / "hub/models--org--net"
    root = repository / "snapshots/0123"
    links = {
        root / "m.onnx": repository / "blobs/1",
        root / "m.data": repository / "blobs/2",
        repository / "blobs/2": base / "hub/blobs/ab/ab01",
        root / "outside": base / "det.v2.onnx",
    }
    for link, target in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        target.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
    (root / "m.onnx").write_bytes(b"graph")
    (root / "m.data").write_bytes(b"weights")

    found = snapshot(str(root / "m.onnx"), base)
    assert found.fetch(found.referenced("m.data", by=found.file)).read_bytes() == b"weights"
    with pytest.raises(ZooError, match="leads outside"):
        found.referenced("outside", by=found.file)


def test_an_archive_is_unpacked_but_a_model_that_is_a_zip_is_not(base):
    shutil.copy(shutil.make_archive(base / "net", "zip", base, "my net"), base / "net.pt")
    assert snapshot("net.zip", base).fetch("data/w.bin").read_bytes() == b"abc"
    assert snapshot("net.pt", base).file == "net.pt"


def test_what_is_no_file_is_explained(base):
    os.mkfifo(base / "pipe")
    (base / "link").symlink_to("gone")
    (base / "big.zip").write_text("version https://git-lfs.github.com/spec/v1\n")
    for text, message in (("pipe", "a pipe"), ("link", "a link to gone"), ("big.zip", "Git LFS")):
        with pytest.raises(ZooError, match=message):
            snapshot(text, base)


def test_a_local_model_has_no_revisions(base):
    with pytest.raises(ZooError, match="no revision main"):
        LocalSource().snapshot(replace(LocalSource().locate(".", base), revision="main"))


def test_locating_imports_no_client():
    code = (
        "import sys, pathlib; from zoo_plugins.sources import local, hub, url\n"
        "for source in local.LocalSource(), hub.HubSource(), url.UrlSource():\n"
        "    source.locate('org/name', pathlib.Path())\n"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"huggingface_hub", "httpx2", "numpy", "tarfile"} & set(loaded)


@pytest.mark.parametrize("text", ["out/det1", "./out/det1", "out/det1-symbol.json"])
def test_a_prefix_means_the_main_file_that_starts_with_it(base, text):
    for name in ("det1-symbol.json", "det1-0001.params", "det10-symbol.json"):
        (base / "out" / name).write_bytes(b"abc")
    assert LocalSource().locate(text, base).name == "det1"
    assert (snapshot(text, base).root, snapshot(text, base).file) == (
        base / "out",
        "det1-symbol.json",
    )
    assert LocalSource().locate("out/det", base) is None
