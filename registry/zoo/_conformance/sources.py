"""What the host relies on in a source."""

import pickle
import posixpath
import socket
from dataclasses import replace
from functools import cached_property
from pathlib import PureWindowsPath
from unittest import mock
from urllib.parse import urlsplit

from zoo._base.hashes import file_hash
from zoo._catalog.notation import check_name
from zoo._conformance.checks import Checks, Fault, Inapplicable, only_zoo_errors, require
from zoo._plugins.discovery import discover
from zoo._types.sources import Location, Snapshot, Source
from zoo._types.specs import SourceSpec

# Each with the built-in source that it belongs to. They are only parsed, never contacted.
_OTHERS_TEXTS = {
    "./model.onnx": "local",
    "google-bert/bert-base-cased": "hub",
    "bert-base-cased": "hub",
    "hf://google-bert/bert-base-cased": "hub",
    "https://models.example/model.onnx": "url",
    "no-such-scheme://bucket/model": None,
}
_ODD_TEXTS = ("", " ", "://", "http://[", "é ü", "a" * 5000)
_NO_SUCH_REVISION = "0123456789" * 4


class SourceChecks(Checks[SourceSpec]):
    _kind = SourceSpec

    def locates_the_sample(self) -> None:
        """`locate` gives a Location, which is sent to a worker. Its `name` names the model."""
        check_name(self._location.name)
        pickle.dumps(self._location)

    def has_one_spelling(self) -> None:
        """`Location.source` is stored and shown, and is located again from another folder. So
        it means the same from anywhere, and a password belongs in `address`."""
        spelling = self._location.source
        require(not urlsplit(spelling).password, "Location.source holds a password")
        again = self._source.locate(spelling, self._new_folder())
        require(again and again.source == spelling, f"locating {spelling} again gave {again!r}")

    def locates_without_the_network(self) -> None:
        """`locate` runs for every model, offline too. Leave the network to `snapshot`."""
        stop = Fault("locate() used the network")
        with (
            mock.patch.object(socket, "getaddrinfo", side_effect=stop),
            mock.patch.object(socket.socket, "connect", side_effect=stop),
        ):
            self._source.locate(str(self._sample), self._folder)

    def declines_what_is_not_its_own(self) -> None:
        """Every source is asked about every text, and gives None for another's. Claiming it, or
        raising, would take it from the source that it belongs to."""
        (self._folder / "model.onnx").write_bytes(b"a file")
        asked = [spec.name for spec in discover().specs(SourceSpec)]
        first = asked[: asked.index(self._choice.spec.name) + 1]
        for text, owner in _OTHERS_TEXTS.items():
            if owner not in first:
                answer = self._source.locate(text, self._folder)
                require(answer is None, f"for {text}, it gave {answer!r}")
        for text in _ODD_TEXTS:
            with only_zoo_errors(f"for the text {text[:20]!r}"):
                self._source.locate(text, self._folder)

    def keeps_paths_inside(self) -> None:
        """A file's name is a plain relative path with forward slashes. Leave out any name from a
        listing that would lead out of `root`."""
        for name in self._snapshot().files:
            is_plain = posixpath.normpath(name) == name and "\\" not in name
            leaves = PureWindowsPath(name).anchor or name.split("/")[0] == ".."
            require(is_plain and not leaves, f"it lists the file {name!r}")

    def gives_the_files_that_it_lists(self) -> None:
        """After `fetch`, a file lies under `root` with the listed size and SHA-256, in lower
        case. The host trusts a listed hash to mean that nothing has changed."""
        self.keeps_paths_inside()
        snapshot = self._snapshot()
        for name, info in snapshot.files.items():
            size, digest = (path := snapshot.fetch(name)).stat().st_size, file_hash(path)
            require(size == info.size, f"{name} has {size} bytes, and is listed with {info.size}")
            require(info.sha256 in (None, digest), f"{name} has {digest}, not {info.sha256}")
            require(file_hash(snapshot.fetch(name)) == digest, f"a second fetch changed {name}")

    def repeats_a_revision(self) -> None:
        """`Snapshot.revision` goes into zoo.lock, and asking for it gives the same files for
        good. Leave it None where the source has no such thing."""
        first = self._snapshot()
        for again in (self._snapshot(), self._snapshot(first.revision)):
            require(again.revision == first.revision, f"{first.revision} became {again.revision}")
            require(dict(again.files) == dict(first.files), "one revision listed other files")

    def refuses_an_unknown_revision(self) -> None:
        """A revision that does not exist is a ZooError, never the newest files in its place."""
        if self._snapshot().revision is None:
            raise Inapplicable("it has no revisions")
        with only_zoo_errors("for an unknown revision"):
            self._snapshot(_NO_SUCH_REVISION)
            raise Fault(f"it gave files for the revision {_NO_SUCH_REVISION}")

    @cached_property
    def _source(self) -> Source:
        source: Source = self._choice.create()
        return source

    @cached_property
    def _location(self) -> Location:
        location = self._source.locate(str(self._sample), self._folder)
        if not isinstance(location, Location):
            raise Fault(f"for {self._sample}, locate() gave {location!r}")
        return location

    def _snapshot(self, revision: str | None = None) -> Snapshot:
        # The host, too, asks another object than the one that located it.
        location = replace(self._location, revision=revision or self._location.revision)
        snapshot: Snapshot = self._choice.create().snapshot(location)
        require(isinstance(snapshot, Snapshot), f"snapshot() gave {snapshot!r}")
        require(any(True for _ in snapshot.files), "its snapshot lists no file")
        file = snapshot.file
        require(file is None or file in snapshot.files, f"it singles out {file}, which it lacks")
        return snapshot
