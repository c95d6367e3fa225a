"""One download over HTTP. The host masks the addresses in its messages."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass
from email.message import Message
from email.utils import parsedate_to_datetime
from pathlib import Path
from urllib.parse import urlsplit

from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from zoo.plugin import Location, ZooError, progress
from zoo_plugins.sources.naming import has_model_suffix, path_parts

_TIMEOUT = httpx.Timeout(60, connect=15)
_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|!--|meta|script)", re.I)


class NoAnswer(ZooError):
    """The server is out of reach or out of order, so an earlier copy may stand in."""


@dataclass(frozen=True)
class Download:
    path: Path
    sha256: str
    conditions: dict[str, str]
    """The headers that ask the server for the file only if it is no longer this one."""


def download(location: Location, folder: Path, conditions: dict[str, str]) -> Download | None:
    """Fetch the file into `folder`, or give None if it has not changed since `conditions`."""
    source, address = location.source, location.address or location.source
    headers = {"User-Agent": "zoo", "Accept-Encoding": "identity", **conditions}
    try:
        with httpx.stream(
            "GET", address, headers=headers, follow_redirects=True, timeout=_TIMEOUT
        ) as response:
            if response.status_code == 304 and conditions:
                return None
            if response.status_code != 200:
                raise _refusal(source, response.status_code)
            return _save(response, folder / _file_name(response, source), source)
    except (httpx.ConnectError, httpx.ProxyError, httpx.TimeoutException) as error:
        reason = "it does not answer" if isinstance(error, httpx.TimeoutException) else error
        raise NoAnswer(
            f"cannot reach {source} ({reason})",
            "check the address, the network connection and any proxy, then try again",
        ) from None
    except (httpx.NetworkError, httpx.RemoteProtocolError, httpx.DecodingError):
        raise ZooError(f"the download of {source} was cut short", "try again") from None
    except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
        raise ZooError(
            f"cannot download {source} ({type(error).__name__})", "check the address in a browser"
        ) from None


def _save(response: httpx.Response, path: Path, source: str) -> Download:
    length = response.headers.get("Content-Length", "")
    total = int(length) if length.isdecimal() else None
    # Some servers call a .tar.gz "encoded". Its published hash is that of the compressed bytes.
    compressed = path.name.lower().endswith((".gz", ".tgz"))
    digest = hashlib.sha256()
    with path.open("wb") as file:
        for chunk in response.iter_raw(1 << 20) if compressed else response.iter_bytes(1 << 20):
            if not file.tell() and _WEB_PAGE.match(chunk):
                raise _web_page(source)
            file.write(chunk)
            digest.update(chunk)
            progress(f"downloading {path.name}", response.num_bytes_downloaded, total)
        if not file.tell():
            raise ZooError(f"{source} is an empty file", "check the address")
    return Download(path, digest.hexdigest(), _conditions(response.headers))


def _file_name(response: httpx.Response, source: str) -> str:
    header = Message()
    header["Content-Disposition"] = response.headers.get("Content-Disposition", "")
    asked, given = (path_parts(urlsplit(str(url)).path)[-1] for url in (source, response.url))
    offered = (asked, header.get_filename(""), given)
    names = [re.split(r"[/\\:]", name)[-1][-120:].lstrip(".") for name in offered]
    names = [name for name in names if name and name.isprintable()]
    return next(filter(has_model_suffix, names), names[0] if names else "model")


def _conditions(headers: httpx.Headers) -> dict[str, str]:
    if "ETag" in headers and headers["ETag"].isascii():
        return {"If-None-Match": headers["ETag"]}
    with suppress(KeyError, ValueError, TypeError):
        # A date cannot tell apart two versions that were written within one second.
        modified = headers["Last-Modified"]
        if parsedate_to_datetime(modified) < parsedate_to_datetime(headers["Date"]):
            return {"If-Modified-Since": modified}
    return {}


def _refusal(source: str, status: int) -> ZooError:
    if status in (401, 403):
        return ZooError(
            f"the server refuses {source} (HTTP {status})",
            "give the address with its credentials, or a fresh signed one: zoo stores neither",
        )
    if status in (404, 410):
        return ZooError(f"{source} was not found (HTTP {status})", "check the address")
    if status in (408, 429) or status >= 500:
        return NoAnswer(f"the server failed to serve {source} (HTTP {status})", "try again later")
    return ZooError(f"{source} answers with HTTP {status}", "check the address in a browser")


def _web_page(source: str) -> ZooError:
    hint = "use the address behind the page's download button; the site may want you to sign in"
    if "/blob/" in source:
        hint = f"use the file's own address, probably {source.replace('/blob/', '/raw/', 1)}"
    return ZooError(f"{source} is a web page (HTML), not a model", hint)
