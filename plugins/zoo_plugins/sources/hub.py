"""The `hub` source: every way of writing a model on the Hugging Face Hub."""

import os
import re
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
_FORMS = "write OWNER/NAME, or paste the address of the model's page"


class HubSource:
    def locate(self, source: str, base: Path) -> Location | None:
        if source.lower().startswith("hf://"):
            return _from_uri(source[len("hf://") :])
        if (page := _page(source)) is not None:
            return _from_page(page)
        repository, _, revision = source.partition("@")
        repository = repository.rstrip("/")
        return _location(repository, revision) if REPOSITORY_ID.fullmatch(repository) else None

    def snapshot(self, location: Location) -> Snapshot:
        from zoo_plugins.sources.hub_client import hub_snapshot

        return hub_snapshot(location)


def _page(source: str) -> str | None:
    """The path of an address on the Hub, or on the mirror that stands in for it."""
    address = re.split("[?#]", source)[0]
    if match := _HUB_ADDRESS.match(address):
        return address[match.end() :]
    try:
        mirror, url = urlsplit(os.environ.get("HF_ENDPOINT", "")), urlsplit(address)
        same_server = url.hostname and (url.hostname, url.port) == (mirror.hostname, mirror.port)
    except ValueError:
        return None
    prefix = mirror.path.rstrip("/") + "/"
    return url.path[len(prefix) :] if same_server and url.path.startswith(prefix) else None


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
    return _location(repository, *_revision_and_file(route[1:]))


def _from_uri(path: str) -> Location:
    """Read `[models/]OWNER/NAME[@REVISION][/FILE]`."""
    parts = _model_parts(path)
    length = 1 if "@" in parts[0] else 2
    repository, _, revision = "/".join(parts[:length]).partition("@")
    if revision:
        return _location(repository, *_revision_and_file([revision, *parts[length:]]))
    return _location(repository, file="/".join(parts[length:]))


def _model_parts(path: str) -> list[str]:
    parts = [unquote(part) for part in path.split("/") if part]
    if parts[:1] == ["models"]:
        del parts[0]
    if not parts:
        raise ZooError("this address on the Hub names no model", _FORMS)
    if parts[0] in _NOT_MODELS:
        raise ZooError(f"{'/'.join(parts[:3])} is one of the Hub's {parts[0]}, not a model", _FORMS)
    return parts


def _revision_and_file(parts: list[str]) -> tuple[str, str]:
    length = 3 if parts[:1] == ["refs"] else 1
    return "/".join(parts[:length]), "/".join(parts[length:])


def _location(repository: str, revision: str = "", file: str = "") -> Location:
    repository = repository.removesuffix(".git")
    if not REPOSITORY_ID.fullmatch(repository):
        raise ZooError(f"{repository!r} cannot be the id of a model on the Hub", _FORMS)
    return Location(
        source=repository, name=repository, revision=revision or None, file=file or None
    )
