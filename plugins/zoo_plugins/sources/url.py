"""The `url` source: a file or archive on the web, pinned by its hash."""

from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from zoo.plugin import Location, Snapshot, ZooError
from zoo_plugins.sources.naming import default_name, path_parts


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
        public = url._replace(netloc=url.netloc.rpartition("@")[2].lower())
        return Location(
            source=public.geturl(),
            name=default_name([url.hostname or "", *path_parts(url.path.strip("/"))]),
            revision=fragment["sha256"][0].lower() if "sha256" in fragment else None,
            address=None if url == public else url.geturl(),
        )

    def snapshot(self, location: Location) -> Snapshot:
        from zoo_plugins.sources.url_cache import url_snapshot

        return url_snapshot(location)
