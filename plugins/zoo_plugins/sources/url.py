"""The `url` source: a file or archive on the web, pinned by its hash."""

import re
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from zoo.plugin import Location, Snapshot, ZooError
from zoo_plugins.sources.naming import default_name

_SECRET = re.compile(
    r"token|sig|key|secret|auth|cred|passw|pwd|session|jwt|hmac|ticket|expires|policy"
    r"|^x-(amz|goog|oss)-|^googleaccessid$|^code$",
    re.IGNORECASE,
)
# The rest of an Azure shared access signature.
_BESIDE_SIG = re.compile(r"s(v|s|rt?|p|pr|e|t|i|ip|k[a-z]+)")


class UrlSource:
    def locate(self, source: str, base: Path) -> Location | None:
        if not source.lower().startswith(("http://", "https://")):
            return None
        try:
            url = urlsplit(source)
            valid = url.hostname and url.port != 0
        except ValueError:
            valid = False
        if not valid:
            raise ZooError(
                "the web address has no valid host and port",
                "write https://HOST/PATH, with any / or # in a password as %2F or %23",
            )
        url, fragment = url._replace(fragment=""), parse_qs(url.fragment)
        public = url._replace(
            netloc=url.netloc.rpartition("@")[2].lower(), query=_public(url.query)
        )
        return Location(
            source=public.geturl(),
            name=default_name([url.hostname or "", *map(unquote, url.path.strip("/").split("/"))]),
            revision=fragment["sha256"][0].lower() if "sha256" in fragment else None,
            address=None if url == public else url.geturl(),
        )

    def snapshot(self, location: Location) -> Snapshot:
        from zoo_plugins.sources.url_cache import url_snapshot

        return url_snapshot(location)


def _public(query: str) -> str:
    """The parameters that say which file is meant, without those that grant access to it."""
    parameters = [(unquote(text.partition("=")[0]), text) for text in query.split("&")]
    signed = any(name == "sig" for name, _ in parameters)
    return "&".join(
        text
        for name, text in parameters
        if not _SECRET.search(name) and not (signed and _BESIDE_SIG.fullmatch(name))
    )
