import base64
import gzip
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from support.web import WebServer
from zoo._base.events import listening
from zoo.plugin import ZooError
from zoo_plugins.sources.url import UrlSource


def sha256(data):
    return hashlib.sha256(data).hexdigest()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    server = WebServer()
    yield server
    server.stop()


def snapshot(url, revision=None):
    location = UrlSource().locate(url, Path())
    return UrlSource().snapshot(replace(location, revision=revision or location.revision))


def content(found):
    return found.fetch(found.file).read_bytes()


def test_a_file_is_downloaded_once_and_named_by_its_hash(server, own_store):
    url, events = server.put("/my%20net.onnx", b"graph"), []
    with listening(events.append):
        snapshot(url)
        found = snapshot(url)
    assert (found.file, content(found)) == ("my net.onnx", b"graph")
    assert found.revision == sha256(b"graph")
    assert found.root.is_relative_to(own_store / "downloads")
    assert [status for status, _ in server.served] == [200, 304]
    assert [event[:4] for event in events] == [("progress", "downloading my net.onnx", 5, 5)]


def test_a_changed_file_is_followed_unless_it_is_pinned(server):
    url = server.put("/m.onnx", b"old")
    snapshot(url)
    server.put("/m.onnx", b"new")
    assert content(snapshot(url)) == b"new"
    server.stop()
    assert content(snapshot(url, f"sha256:{sha256(b'old').upper()}")) == b"old"
    assert content(snapshot(f"{url}#sha256={sha256(b'old')}")) == b"old"


def test_other_bytes_than_the_pinned_ones_are_refused_and_not_kept(server, own_store):
    url = server.put("/m.onnx", b"new")
    with pytest.raises(ZooError, match=f"{sha256(b'new')}.*{sha256(b'old')}"):
        snapshot(url, sha256(b"old"))
    assert list((own_store / "downloads").iterdir()) == []
    with pytest.raises(ZooError, match="cannot be a revision"):
        snapshot(url, "main")


def test_with_no_network_the_last_copy_is_used_and_noted(server):
    url, events = server.put("/m.onnx", b"graph"), []
    snapshot(url)
    server.stop()
    with listening(events.append):
        assert content(snapshot(url)) == b"graph"
    assert "downloaded earlier" in events[0].text
    with pytest.raises(ZooError, match="cannot reach"):
        snapshot(url + "?version=2")
    with pytest.raises(ZooError, match="cannot reach"):
        UrlSource().snapshot(replace(UrlSource().locate(url, Path()), afresh=True))


@pytest.mark.parametrize("headers", [{}, {"Content-Encoding": "gzip"}])
def test_an_archive_is_unpacked_and_pinned_as_it_was_sent(server, tmp_path, headers):
    (tmp_path / "net").mkdir()
    (tmp_path / "net" / "m.onnx").write_bytes(b"graph")
    archive = Path(shutil.make_archive(tmp_path / "a", "gztar", tmp_path, "net")).read_bytes()
    found = snapshot(server.put("/a.tar.gz", archive, headers))
    assert (found.revision, found.file) == (sha256(archive), None)
    assert found.fetch("m.onnx").read_bytes() == b"graph"


def test_a_download_link_takes_its_name_from_the_server(server):
    headers = {
        "Content-Disposition": 'attachment; filename="../n.onnx"',
        "Content-Encoding": "gzip",
    }
    target = server.put("/blob", gzip.compress(b"graph"), headers)
    found = snapshot(server.put("/get?id=1", b"", {"Location": target}, status=302))
    assert (found.file, content(found)) == ("n.onnx", b"graph")


def test_credentials_reach_the_server_and_nothing_else(server, own_store):
    url = server.put("/m.onnx?v=2&X-Amz-Signature=hush&token=hush", b"graph")
    secret_url = url.replace("//", "//me:hush@")
    assert UrlSource().locate(secret_url, Path()).source == url
    assert content(snapshot(secret_url)) == b"graph"
    assert server.served == [(200, "Basic " + base64.b64encode(b"me:hush").decode())]
    assert not any(b"hush" in path.read_bytes() for path in own_store.rglob("*.json"))
    with pytest.raises(ZooError, match="not found") as caught:
        snapshot(secret_url + "hush")
    assert "hush" not in caught.value.message


@pytest.mark.parametrize(
    ("status", "body", "headers", "message"),
    [
        (403, b"", {}, "refuses"),
        (503, b"", {}, "HTTP 503"),
        (200, b"", {}, "empty"),
        (200, b"\n<!DOCTYPE html><html>", {}, "web page"),
        (200, b"gra", {"Content-Length": 5}, "cut short"),
        (302, b"", {"Location": "/m.onnx"}, "TooManyRedirects"),
    ],
)
def test_a_bad_answer_is_explained_and_not_kept(server, own_store, status, body, headers, message):
    with pytest.raises(ZooError, match=message):
        snapshot(server.put("/m.onnx", body, headers, status))
    assert list((own_store / "downloads").iterdir()) == []


def test_a_missing_sidecar_says_that_an_address_is_one_file(server):
    with pytest.raises(ZooError, match=r"needs the file m\.data") as caught:
        snapshot(server.put("/m.onnx", b"graph")).referenced("m.data", by="m.onnx")
    assert "archive" in caught.value.hint


@pytest.mark.parametrize("url", ["https://", "https://me:hush/x@host/m", "http://[::1/m"])
def test_a_broken_address_is_refused_without_being_shown(url):
    with pytest.raises(ZooError, match=r"^the web address has no valid host and port$"):
        UrlSource().locate(url, Path())
