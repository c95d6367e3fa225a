"""A small Hugging Face Hub on loopback, which the real client works against."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

_LARGE = (".safetensors", ".bin", ".onnx", ".onnx_data", ".data", ".pt", ".pt2", ".model")
_API = re.compile(r"/api/models/(?P<id>.+?)(?:/(?P<route>revision|tree)/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<id>.+?)/(?P<route>resolve)/(?P<revision>[^/]+)/(?P<name>.+)")


@dataclass
class Repository:
    private: bool = False
    gated: bool = False
    refs: dict[str, str] = field(default_factory=dict)
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)


@dataclass
class _Fault:
    text: str
    fault: int | str
    times: float


class LoopbackHub:
    """Serves what `publish` was given, for the length of a `with` block.

    Private and gated models need `token`, and a gated one masks its hashes without it.
    With `mirror`, whatever is missing gets a plain 403.
    """

    token = "hf_loopbackSecretToken"

    def __init__(self, *, mirror=False):
        self.mirror = mirror
        self.repositories: dict[str, Repository] = {}
        self.requests: list[str] = []
        """The path of every request, without its query."""
        self.downloads: list[str] = []
        """The name of every file whose content was asked for."""
        self.user_agents: set[str] = set()
        self.fault_headers: dict[str, str] = {}
        """Sent with each staged status, as `Retry-After` is."""
        self._faults: list[_Fault] = []
        self._stopped = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.hub = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        """Refuse connections from now on, as when there is no network."""
        if not self._stopped.is_set():
            self._stopped.set()
            self._server.shutdown()
            self._server.server_close()

    def publish(self, repository, folder, *, branch="main", private=False, gated=False):
        """Commit the files of a folder, or of a dict from names to bytes. Gives the commit id."""
        files = folder if isinstance(folder, dict) else _read_folder(Path(folder))
        content = sorted((name, hashlib.sha256(data).hexdigest()) for name, data in files.items())
        commit = hashlib.sha1(json.dumps([repository, content]).encode()).hexdigest()
        published = self.repositories.setdefault(repository, Repository())
        published.private, published.gated = private, gated
        published.commits[commit] = dict(files)
        published.refs[branch] = commit
        return commit

    def environment(self, cache_dir):
        """The variables that point a new process here, with a cache of its own and no token."""
        return {
            "HF_ENDPOINT": self.url,
            "HF_HOME": str(cache_dir),
            "HF_HUB_CACHE": str(Path(cache_dir, "hub")),
            "HF_HUB_DISABLE_XET": "1",
            "HF_HUB_OFFLINE": "0",
            "HF_TOKEN": "",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }

    def fail(self, text, fault, *, times=float("inf")):
        """Stage a fault for the requests whose path holds `text`.

        It is an HTTP status, or "html" for a sign-in page, or for a file's content: "cut" to drop
        the connection halfway, "stall" to hang there, or "corrupt" to change a byte.
        """
        self._faults.append(_Fault(text, fault, times))

    def heal(self):
        self._faults.clear()

    def _take_fault(self, method, path):
        for staged in self._faults:
            applies = method == "GET" or staged.fault not in ("cut", "stall", "corrupt")
            if staged.text in path and staged.times > 0 and applies:
                staged.times -= 1
                return staged.fault
        return None


@contextmanager
def hub_for_this_process(cache, monkeypatch):
    """The client reads its settings on import, so they are patched. `waits` has what it slept."""
    from huggingface_hub import constants

    with LoopbackHub() as hub:
        for name, value in hub.environment(cache).items():
            monkeypatch.setenv(name, value)
        template = hub.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.url)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache / "hub"))
        assets = "huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE"
        monkeypatch.setattr(assets, str(cache / "assets"))
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(cache / "token"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        hub.waits = []
        monkeypatch.setattr("time.sleep", hub.waits.append)
        yield hub


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        hub.requests.append(path)
        hub.user_agents.add(self.headers.get("User-Agent", ""))
        self.fault = hub._take_fault(self.command, unquote(path))
        if isinstance(self.fault, int):
            return self.send(self.fault, headers=hub.fault_headers)
        if self.fault == "html":
            return self.send(200, b"<html>Sign in</html>", {"Content-Type": "text/html"})
        if not (match := _API.fullmatch(path) or _FILE.fullmatch(path)):
            return self.send(404)

        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        repository = hub.repositories.get(match["id"])
        if repository is None or (repository.private and token != hub.token):
            if token and token != hub.token:
                message = "Invalid credentials in Authorization header"
                return self.send(401, headers={"X-Error-Message": message})
            return self.refuse(404 if token else 401, "RepoNotFound")
        revision = unquote(match["revision"] or "main")
        commit = repository.refs.get(revision, revision)
        if commit not in repository.commits:
            return self.refuse(404, "RevisionNotFound")

        files = repository.commits[commit]
        if match["route"] == "tree":
            listing = [_describe(name, data) for name, data in files.items()]
            for listed in listing if repository.gated and token != hub.token else ():
                listed.get("lfs", {})["oid"] = "*" * 64
            return self.send_json(listing)
        if match["route"] != "resolve":
            siblings = [{"rfilename": name} for name in files]
            return self.send_json({"id": match["id"], "sha": commit, "siblings": siblings})
        if repository.gated and token != hub.token:
            return self.refuse(403 if token else 401, "GatedRepo")
        if (name := unquote(match["name"])) not in files:
            return self.refuse(404, "EntryNotFound", {"X-Repo-Commit": commit})
        if self.command == "GET":
            hub.downloads.append(name)
        listed = _describe(name, files[name])
        etag = listed.get("lfs", listed)["oid"]
        return self.send(200, files[name], {"X-Repo-Commit": commit, "ETag": f'"{etag}"'})

    do_HEAD = do_GET

    def refuse(self, status, code, headers=None):
        if self.server.hub.mirror:
            return self.send(403)
        return self.send(status, headers={"X-Error-Code": code, **(headers or {})})

    def send_json(self, value):
        self.send(200, json.dumps(value).encode(), {"Content-Type": "application/json"})

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.fault == "corrupt" and body:
            body = body[:-1] + bytes([body[-1] ^ 1])
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if self.fault in ("cut", "stall") else body)
        if self.fault == "stall":
            self.server.hub._stopped.wait()

    def log_message(self, *_):
        """Requests are in `LoopbackHub.requests`, and stay off stderr."""


def _read_folder(folder):
    paths = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def _describe(name, data):
    blob = hashlib.sha1(b"blob %d\0" % len(data) + data).hexdigest()
    listed = {"type": "file", "path": name, "size": len(data), "oid": blob}
    if name.endswith(_LARGE):
        sha256 = hashlib.sha256(data).hexdigest()
        listed["lfs"] = {"oid": sha256, "size": len(data), "pointerSize": 134}
    return listed
