"""The project's zoo.yaml and the built-in one, each with its lock."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path

from zoo._base.errors import ZooError
from zoo._catalog.entry import Entry
from zoo._catalog.lock import Pin, PinnedFiles, read_lock, read_pinned_files
from zoo._catalog.manifest import read_manifest

MANIFEST_NAME = "zoo.yaml"
LOCK_NAME = "zoo.lock"


class Catalog:
    """One zoo.yaml and the zoo.lock beside it, each read when first needed."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.folder = self.path.parent
        self.lock_path = self.folder / LOCK_NAME

    @cached_property
    def id(self) -> str:
        """What the store knows the project by."""
        return str(self.folder.resolve() / self.path.name)

    @cached_property
    def entries(self) -> dict[str, Entry]:
        if not self.path.is_file():
            raise ZooError(
                f"there is no file {self.path}",
                "check the path, or create the file with `zoo import SOURCE --save`",
            )
        return read_manifest(self.path)

    @cached_property
    def pins(self) -> dict[str, Pin]:
        return read_lock(self.lock_path)

    @cached_property
    def pinned_files(self) -> Mapping[str, PinnedFiles | Pin]:
        return read_pinned_files(self.lock_path)

    def including(self, entry: Entry) -> "Catalog":
        """As it will be once this entry is saved."""
        later = Catalog(self.path)
        later.entries = (self.entries if self.path.exists() else {}) | {entry.name: entry}
        return later


def builtin_catalog() -> Catalog:
    """A wheel carries the repository's root files; an editable install reads them in place."""
    here = Path(__file__).parent
    packaged = here / "builtin" / MANIFEST_NAME
    return Catalog(packaged if packaged.exists() else here.parents[2] / MANIFEST_NAME)


def project_catalog(manifest: Path | None) -> Catalog | None:
    """The zoo.yaml that is named, or else the nearest from the working directory upwards."""
    if manifest is not None:
        return Catalog(manifest / MANIFEST_NAME if manifest.is_dir() else manifest)
    here = Path.cwd()
    candidates = (folder / MANIFEST_NAME for folder in (here, *here.parents))
    return next((Catalog(path) for path in candidates if path.is_file()), None)
