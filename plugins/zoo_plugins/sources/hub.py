"""The `hub` source: every way of writing a model on the Hugging Face Hub."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from zoo.plugin import Location, Snapshot, ZooError

_ID_PART = r"\w(?:[\w.-]{0,94}\w)?"
REPOSITORY_ID = re.compile(rf"(?!.*(?:--|\.\.))(?:{_ID_PART}/)?{_ID_PART}", re.ASCII)

_HUB_ADDRESS = re.compile(
    r"(?:https?://)?(?:[^/@]*@)?(?:www\.)?(?:huggingface|hf)\.co(?=/|$)", re.I
)
_ROUTES_WITH_REVISION = ("tree", "blob", "resolve", "raw", "blame", "commit", "commits")
_NOT_MODELS = ("datasets", "spaces", "collections", "papers", "buckets", "docs", "blog")
# What an export in onnx/ shares with the top: the config, the tokenizer and 1_Pooling/.
_SHARED = re.compile(r"(\d+_\w+/)?[^/]+(?<!\.index)\.(json|txt|model)")
_FORMS = "write OWNER/NAME, or paste the address of the model's page"


class HubSource:
    def locate(self, source: str, base: Path) -> Location | None:
        if source.lower().startswith("hf://"):
            return _from_uri(_without_parameters(source)[len("hf://") :])
        if (page := _page(source)) is not None:
            return _from_page(page)
        repository, _, revision = source.partition("@")
        repository = repository.rstrip("/")
        return _location(repository, revision) if REPOSITORY_ID.fullmatch(repository) else None

    def snapshot(self, location: Location) -> Snapshot:
        from zoo_plugins.sources.hub_client import hub_snapshot

        parts = location.source.removeprefix("hf://").rstrip("/").split("/", 2)
        snapshot = hub_snapshot("/".join(parts[:2]), location.revision or "main", location.afresh)
        if len(parts) > 2:
            return _inside(snapshot, f"{parts[2]}/", location.source)
        return replace(snapshot, file=location.file)


def _inside(snapshot: Snapshot, folder: str, source: str) -> Snapshot:
    """The model in one folder of a repository."""
    files = {name: info for name, info in snapshot.files.items() if name.startswith(folder)}
    if not files:
        raise ZooError(f"the folder {source} was not found", "copy the address from its page")
    if f"{folder}config.json" in files:
        return replace(
            snapshot,
            root=snapshot.root / folder,
            files={name.removeprefix(folder): info for name, info in files.items()},
            download=lambda name: snapshot.fetch(folder + name),
        )
    shared = {name: info for name, info in snapshot.files.items() if _SHARED.fullmatch(name)}
    return replace(snapshot, files=shared | files)


def _page(source: str) -> str | None:
    """The path of an address on the Hub, or on the mirror that stands in for it."""
    address = _without_parameters(source).partition("#")[0]
    if match := _HUB_ADDRESS.match(address):
        return address[match.end() :]
    try:
        mirror, url = urlsplit(os.environ.get("HF_ENDPOINT", "")), urlsplit(address)
        same_server = url.hostname and (url.hostname, url.port) == (mirror.hostname, mirror.port)
    except ValueError:
        return None
    prefix = mirror.path.rstrip("/") + "/"
    return url.path[len(prefix) :] if same_server and url.path.startswith(prefix) else None


def _without_parameters(address: str) -> str:
    """On the Hub they choose nothing."""
    return re.sub(r";[^/?@]*(?=[/?]|$)|\?.*", "", address)


def _from_page(path: str) -> Location:
    parts = _model_parts(path)
    # The oldest models have no owner: /gpt2/tree/main.
    ownerless = len(parts) > 2 and parts[1] in _ROUTES_WITH_REVISION
    length = 1 if ownerless and parts[2] not in _ROUTES_WITH_REVISION else 2
    repository, route = "/".join(parts[:length]), parts[length:]
    if not route or route == ["discussions"]:
        return _location(repository)
    if route[0] not in _ROUTES_WITH_REVISION:
        raise ZooError(
            f"the page {'/'.join(parts)} on the Hub shows no files",
            f"import {repository}, with --revision refs/pr/N for a pull request",
        )
    revision, path = _revision_and_path(route[1:])
    return _location(repository, revision, path, is_folder=route[0] == "tree")


def _from_uri(path: str) -> Location:
    """Read `[models/]OWNER/NAME[@REVISION][/PATH]`."""
    parts = _model_parts(path)
    length = 1 if "@" in parts[0] else 2
    repository, _, revision = "/".join(parts[:length]).partition("@")
    revision, inner = _revision_and_path([revision, *parts[length:]])
    is_folder = path.endswith("/") or "." not in parts[-1]
    return _location(repository, revision, inner, is_folder=is_folder)


def _model_parts(path: str) -> list[str]:
    parts = [unquote(part) for part in path.split("/") if part]
    if parts[:1] == ["models"]:
        del parts[0]
    if not parts:
        raise ZooError("this address on the Hub names no model", _FORMS)
    if parts[0] in _NOT_MODELS:
        raise ZooError(f"{'/'.join(parts[:3])} is one of the Hub's {parts[0]}, not a model", _FORMS)
    return parts


def _revision_and_path(parts: list[str]) -> tuple[str, str]:
    length = 3 if parts[:1] == ["refs"] else 1
    return "/".join(parts[:length]), "/".join(parts[length:])


def _location(
    repository: str, revision: str = "", path: str = "", is_folder: bool = False
) -> Location:
    repository = repository.removesuffix(".git")
    if not REPOSITORY_ID.fullmatch(repository):
        raise ZooError(f"{repository!r} cannot be the id of a model on the Hub", _FORMS)
    location = Location(source=repository, name=repository, revision=revision or None)
    if not (path and is_folder):
        return replace(location, file=path or None)
    if "/" not in repository:
        raise ZooError(f"{repository} is given without its owner", f"write hf://OWNER/NAME/{path}/")
    # A folder holds another model than the top of its repository does, so it is another source.
    return replace(location, source=f"hf://{repository}/{path}/")
