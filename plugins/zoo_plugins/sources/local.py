"""The `local` source: a file, folder or archive on this machine."""

import os
import re
import stat
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from zoo.plugin import Location, Snapshot, ZooError
from zoo_plugins.sources.folder import FolderFiles
from zoo_plugins.sources.hub import REPOSITORY_ID
from zoo_plugins.sources.naming import (
    PREFIX_ENDINGS,
    default_name,
    has_model_suffix,
    is_archive,
    stem,
)

_PATH_START = re.compile(r"[./~]|[A-Za-z]:[\\/]")
_ADDRESS_START = re.compile(r"[a-z][a-z0-9+.-]+:|(www\.)?(huggingface|hf)\.co/", re.IGNORECASE)


class LocalSource:
    def locate(self, source: str, base: Path) -> Location | None:
        if not source or "\0" in source:
            return None
        if source.lower().startswith("file://"):
            source = _file_url_path(source)
        path = _absolute(source, base)
        if not os.path.lexists(_meant(path)):
            # A stored model is still found by its source once the file is gone.
            if not _reads_as_path(source, base):
                return None
            path = _absolute(source.replace("\\", "/"), base)
        if re.search("[\ud800-\udfff]", str(path)):
            raise ZooError(
                f"the path {os.fsencode(path).decode(errors='replace')} is not text in this locale",
                "give it a name in UTF-8, or set PYTHONUTF8=1 if it has one",
            )
        return Location(source=str(path), name=_name(_meant(path)), remote=False)

    def snapshot(self, location: Location) -> Snapshot:
        path = _meant(Path(location.source))
        if location.revision is not None:
            raise ZooError(
                f"{path} is on this machine, so it has no revision {location.revision}",
                "leave the revision out: a local model follows the content of its files",
            )
        try:
            mode = path.stat().st_mode
        except (FileNotFoundError, NotADirectoryError):
            raise _missing(path) from None
        except OSError as error:
            raise ZooError(f"cannot read {path}: {error.strerror}", "check the path") from None
        if path.suffix.lower() == ".mlpackage" and (path / "Manifest.json").is_file():
            # To its user a package is one file, with its test data and tokenizer beside it.
            file = f"{path.name}/Manifest.json"
            return Snapshot(root=path.parent, files=FolderFiles(path.parent), file=file)
        if stat.S_ISDIR(mode):
            return Snapshot(root=path, files=FolderFiles(path))
        if not stat.S_ISREG(mode):
            raise ZooError(f"{path} is a pipe or a device", "save the model to a file first")
        snapshot = Snapshot(root=path.parent, files=FolderFiles(path.parent), file=path.name)
        if not is_archive(path.name):
            return snapshot

        from zoo_plugins.sources.downloads import unpacked_copy

        root = unpacked_copy(snapshot.fetch(path.name))
        return Snapshot(root=root, files=FolderFiles(root))


def _meant(path: Path) -> Path:
    """The path itself, or else the main file of the model whose prefix it is."""
    meanings = (Path(f"{path}{ending}") for ending in ("", *PREFIX_ENDINGS))
    return next(filter(os.path.lexists, meanings), path)


def _file_url_path(url: str) -> str:
    parts = urlsplit(url)
    host = "" if parts.netloc == "localhost" else parts.netloc
    path = re.sub(r"^/(?=[A-Za-z]:)", "", unquote(host + parts.path))
    return path if _PATH_START.match(path) else f"./{path}"


def _absolute(text: str, base: Path) -> Path:
    # Unlike Path.expanduser, this leaves the ~ of an unknown user in place.
    path = base / os.path.expanduser(text)  # noqa: PTH111
    if path.name in ("", ".."):
        return Path(os.path.realpath(path))
    # The last link is kept: in the Hub's cache it leads to a blob with no name and no neighbours.
    return Path(os.path.realpath(path.parent), path.name)


def _reads_as_path(text: str, base: Path) -> bool:
    if _ADDRESS_START.match(text):
        return False
    if _PATH_START.match(text) or "\\" in text:
        return True
    in_known_folder = os.path.lexists(base / text.split("/")[0])
    if REPOSITORY_ID.fullmatch(text.partition("@")[0].rstrip("/")):
        return has_model_suffix(text) and (in_known_folder or "/" not in text)
    return has_model_suffix(text) or in_known_folder


def _name(path: Path) -> str:
    parts = path.parts[1:]
    for at, part in enumerate(parts[:-2]):
        if part.startswith("models--") and parts[at + 1] == "snapshots":
            return default_name((part.split("--")[-1], *parts[at + 3 :]))
    if has_model_suffix(path.name):
        return default_name(parts)
    return stem(path.name) or "model"


def _missing(path: Path) -> ZooError:
    from difflib import get_close_matches

    if path.is_symlink():
        return ZooError(
            f"{path} is a link to {path.readlink()}, which does not exist",
            "fetch what it points to, or copy the model with `cp -L`",
        )
    gone = next(part for part in (path, *path.parents) if part.parent.is_dir())
    near: list[str] = []
    with suppress(OSError):
        near = get_close_matches(gone.name, [other.name for other in gone.parent.iterdir()])
    hint = "check the path: it starts at the working directory, or in zoo.yaml at that file"
    if near:
        hint = f"did you mean {' or '.join(str(gone.parent / name) for name in near)}?"
    return ZooError(f"{path} does not exist", hint)
