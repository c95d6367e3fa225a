"""Questions to the Hub's API, with the client's session, headers and rules for retrying.

Its own methods would wait for a listing without end, and ask for a commit only once.
"""

import logging
import os
import re
from typing import Any
from urllib.parse import quote

import huggingface_hub
from huggingface_hub import constants, errors
from huggingface_hub.utils import (  # type: ignore[attr-defined]
    build_hf_headers,
    get_session,
    hf_raise_for_status,
    http_backoff,
    httpx,
    paginate,
)

from zoo.plugin import note
from zoo_plugins.sources.hub_cache import COMMIT, Listed
from zoo_plugins.sources.hub_failures import hub_host

_WAITING = re.compile(r"(?:Waiting|Retrying in) ([\d.]+)s.*\[Retry (\d+/\d+)\]")


def quieten_the_client() -> None:
    constants.HF_HUB_DISABLE_TELEMETRY = True
    if "HF_HUB_VERBOSITY" not in os.environ:
        # Its warnings quote signed addresses.
        huggingface_hub.logging.set_verbosity(logging.ERROR)
        retries = logging.getLogger(http_backoff.__module__)
        retries.setLevel(logging.WARNING)
        retries.addFilter(_tell_of_a_wait)


def ask_commit(repository: str, revision: str | None, *, patiently: bool) -> str:
    """A server that cannot be reached is never asked twice; one that is busy is, if `patiently`."""
    route = "" if revision is None else f"/revision/{quote(revision, safe='')}"
    url, headers = f"{constants.ENDPOINT}/api/models/{repository}{route}", build_hf_headers()
    timeout = constants.HF_HUB_ETAG_TIMEOUT
    if patiently:
        cut = (httpx.RemoteProtocolError, httpx.ReadError)
        response = http_backoff(
            "GET", url, headers=headers, timeout=timeout, retry_on_exceptions=cut
        )
    else:
        response = get_session().get(url, headers=headers, timeout=timeout)
    hf_raise_for_status(response)
    if not COMMIT.fullmatch(commit := str(response.json().get("sha"))):
        raise errors.FileMetadataError("the answer names no commit")
    return commit


def ask_listing(repository: str, commit: str) -> dict[str, Listed]:
    entries = paginate(
        f"{constants.ENDPOINT}/api/models/{repository}/tree/{commit}",
        params={"recursive": True, "expand": False},
        headers=build_hf_headers(),
        timeout=constants.HF_HUB_ETAG_TIMEOUT,
    )
    return {entry["path"]: _listed(entry) for entry in entries if entry["type"] == "file"}


def _listed(entry: dict[str, Any]) -> Listed:
    """The Hub masks the hashes of a gated repository with asterisks."""
    if (lfs := entry.get("lfs")) is None:
        return Listed(entry["size"], git_id=_if_hash(entry["oid"], 40))
    return Listed(entry["size"], sha256=_if_hash(lfs["oid"], 64))


def _if_hash(text: object, digits: int) -> str | None:
    return str(text) if re.fullmatch(f"[0-9a-f]{{{digits}}}", str(text)) else None


def _tell_of_a_wait(record: logging.LogRecord) -> bool:
    if waiting := _WAITING.search(message := record.getMessage()):
        why = "limits how often you may ask" if "Rate limited" in message else "failed to answer"
        note(f"{hub_host()} {why}; retry {waiting[2]} in {float(waiting[1]):g} s")
    return False
