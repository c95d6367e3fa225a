"""Unpacking a zip or tar file into plain files and folders, all inside one folder."""

import errno
import lzma
import posixpath
import shutil
import stat
import tarfile
import zipfile
import zlib
from collections.abc import Generator
from contextlib import closing
from pathlib import Path
from typing import IO, NamedTuple

from zoo.plugin import ZooError, check_expansion, progress
from zoo_plugins.sources.folder import stays_inside

MAX_MEMBERS = 20_000
MAX_FOLDERS_DEEP = 64
MAX_HEADER_BYTES = 1 << 20

_DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, ValueError)
_UNPACK_IT = "if you trust it, unpack it yourself and import the folder"
_REPACK = "pack the model's own folder again, as plain files"


class _Member(NamedTuple):
    name: str
    size: int = 0
    content: IO[bytes] | None = None
    link: str | None = None
    """What a link points to, from the top of the archive."""


def unpack(archive: Path, folder: Path) -> Path:
    """Unpack into the new `folder`, and give the folder in it that holds the model."""
    folder.mkdir()
    try:
        _extract(archive, folder)
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise ZooError(f"{archive.name} has a file and a folder of one name", _REPACK) from None
    except RuntimeError:
        raise ZooError(
            f"{archive.name} is encrypted, or compressed in a way that Python cannot read",
            "unpack it yourself, and import the folder",
        ) from None
    except (*_DAMAGE, OverflowError, OSError) as error:
        number = error.errno if isinstance(error, OSError) else None
        if number == errno.ENAMETOOLONG:
            raise ZooError(f"{archive.name} holds a name that is too long", _REPACK) from None
        # gzip and bzip2 report damage with no number, and a wrong offset is an invalid argument.
        if number not in (None, errno.EINVAL):
            raise
        raise ZooError(
            f"{archive.name} is truncated or damaged, or is no archive", "fetch it again"
        ) from None
    while len(found := _visible(folder)) == 1 and found[0].is_dir():
        folder = found[0]
    if not found:
        raise ZooError(f"{archive.name} holds no files", _REPACK)
    return folder


def _extract(archive: Path, folder: Path) -> None:
    links: dict[str, str] = {}
    total = 0
    read = _zip_members if archive.name.lower().endswith(".zip") else _tar_members
    with closing(read(archive)) as members:
        for count, member in enumerate(members, start=1):
            total += member.size
            _check_size(archive, count, total)
            name = _normalised(member.name)
            if name.count("/") > MAX_FOLDERS_DEEP:
                raise ZooError(
                    f"{archive.name} nests folders deeper than the limit of {MAX_FOLDERS_DEEP}",
                    _REPACK,
                )
            if name != "." and not stays_inside(name):
                raise ZooError(
                    f"{archive.name} holds {member.name!r}, which leads outside its folder", _REPACK
                )
            if name.startswith("__MACOSX/") or posixpath.basename(name).startswith("._"):
                continue
            if member.link is not None:
                links[name] = _normalised(member.link)
            elif member.content is not None:
                progress(f"unpacking {archive.name}")
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with (folder / name).open("wb") as file, member.content:
                    shutil.copyfileobj(member.content, file)
    for name in links:
        _link(name, links, folder, archive)


def _check_size(archive: Path, members: int, unpacked: int) -> None:
    if members > MAX_MEMBERS:
        raise ZooError(
            f"{archive.name} holds more than {MAX_MEMBERS:,} files, the limit", _UNPACK_IT
        )
    check_expansion(f"{archive.name} unpacks to", archive.stat().st_size, unpacked, _UNPACK_IT)


def _link(name: str, links: dict[str, str], folder: Path, archive: Path) -> None:
    """Make a link a second name of its file. With no symbolic links, no path can escape by one."""
    target = name
    for _ in range(8):
        target = links.get(target, target)
    if target != "." and not stays_inside(target):
        raise ZooError(
            f"{archive.name} holds the link {name!r}, which leads outside its folder", _REPACK
        )
    if (folder / target).is_file():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).hardlink_to(folder / target)


def _zip_members(archive: Path) -> Generator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        infos = zipped.infolist()
        _check_size(archive, len(infos), sum(info.file_size for info in infos))
        for info in infos:
            if info.compress_type in (zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA):
                # zipfile would unpack a block whole, whatever size the member declares.
                raise ZooError(f"{archive.name} is compressed with bzip2 or LZMA", _UNPACK_IT)
            if info.filename.endswith(("/", "\\")):
                yield _Member(info.filename)
            elif stat.S_ISLNK(info.external_attr >> 16) and info.file_size < 4096:
                link = _beside(info.filename, zipped.read(info).decode())
                yield _Member(info.filename, link=link)
            else:
                yield _Member(info.filename, info.file_size, zipped.open(info))


class _TarHeader(tarfile.TarInfo):
    def _proc_member(self, tar: tarfile.TarFile) -> tarfile.TarInfo:
        """tarfile's hook for subclasses. It would read a long name of any length into memory."""
        if self.size < 0 or (not self.isreg() and self.size > MAX_HEADER_BYTES):
            raise ZooError(
                f"{Path(str(tar.name)).name} has a header past the limit of "
                f"{MAX_HEADER_BYTES >> 20} MB",
                _REPACK,
            )
        return super()._proc_member(tar)  # type: ignore[misc, no-any-return]


def _tar_members(archive: Path) -> Generator[_Member]:
    with tarfile.open(archive, tarinfo=_TarHeader) as tar:
        for info in tar:
            if info.size < 0:
                raise ValueError("tarfile would read this member for ever")
            if info.isreg() and (stream := tar.extractfile(info)):
                yield _Member(info.name, info.size, stream)
            elif info.issym():
                yield _Member(info.name, link=_beside(info.name, info.linkname))
            else:
                yield _Member(info.name, link=info.linkname if info.islnk() else None)
        # tarfile stops at the last member, before the checksum of the compressed stream.
        if tar.fileobj is not None:
            tar.fileobj.read(16 << 20)


def _beside(name: str, target: str) -> str:
    return posixpath.join(posixpath.dirname(name), target)


def _normalised(name: str) -> str:
    # Windows PowerShell writes zips with backslashes.
    return posixpath.normpath(name.replace("\\", "/"))


def _visible(folder: Path) -> list[Path]:
    return [path for path in folder.iterdir() if not path.name.startswith(".")]
