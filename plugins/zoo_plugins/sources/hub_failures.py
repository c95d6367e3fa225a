"""The Hub client's errors, said in the user's terms."""

import errno
import re

from huggingface_hub import constants, errors, get_token
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from zoo.plugin import ZooError

_LOG_IN = "set HF_TOKEN or run `hf auth login`"


def status_of(error: BaseException) -> int | None:
    error = _cause(error)
    return error.response.status_code if isinstance(error, errors.HfHubHTTPError) else None


def is_outage(error: BaseException) -> bool:
    """Whether the Hub failed to answer, as opposed to refusing."""
    if (status := status_of(error)) is not None:
        return status in (408, 429) or status >= 500
    return not _is_bad_token(_cause(error))


def explain(error: BaseException, repository: str, file: str | None = None) -> ZooError:
    error = _cause(error)
    subject = f"{file} of {repository}" if file else repository
    if isinstance(error, errors.HfHubHTTPError):
        return _refusal(error, repository, subject)
    if isinstance(error, errors.OfflineModeIsEnabled):
        return ZooError(
            f"{subject} is not in the Hub's cache, and offline mode is on",
            "unset HF_HUB_OFFLINE (and TRANSFORMERS_OFFLINE) for one import, to fill the cache",
        )
    if _is_bad_token(error):
        return ZooError("the Hub token holds characters that no token has", f"{_LOG_IN} again")
    if isinstance(error, httpx.UnsupportedProtocol | httpx.InvalidURL):
        return ZooError("HF_ENDPOINT is no web address", "start it with https://, or unset it")
    if file and isinstance(error, httpx.ReadTimeout):
        return ZooError(
            f"the download of {subject} stalled: {hub_host()} does not answer",
            "check the network connection and try again; HF_HUB_DOWNLOAD_TIMEOUT allows more time",
        )
    if isinstance(error, httpx.ConnectError | httpx.ProxyError | httpx.TimeoutException):
        reason = "it does not answer" if isinstance(error, httpx.TimeoutException) else error
        return ZooError(
            f"cannot reach {hub_host()} ({reason}), and {subject} is not in the cache",
            "check the network connection, any proxy and HF_ENDPOINT, then try again",
        )
    if isinstance(error, OSError) and error.errno:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        return ZooError(
            f"cannot write {subject} to {constants.HF_HUB_CACHE}: {error.strerror}",
            f"{'free some disk space' if full else 'make it writable'}, or set HF_HOME elsewhere",
        )
    if isinstance(error, errors.FileMetadataError) or not (
        file or isinstance(error, httpx.TransportError)
    ):
        return ZooError(
            f"{hub_host()} does not answer for {subject} as the Hub does",
            "check HF_ENDPOINT, and whether this network wants you to sign in first",
        )
    hint = "check the network connection and the free disk space, then try again"
    if isinstance(error, httpx.TransportError):
        transfer = "download" if file else "listing"
        return ZooError(f"the {transfer} of {subject} was cut short ({type(error).__name__})", hint)
    # Xet's errors are plain ones, whose cause is in their text alone.
    if not constants.HF_HUB_DISABLE_XET:
        hint += "; HF_HUB_DISABLE_XET=1 downloads without Xet, whose servers a firewall may block"
    return ZooError(f"the download of {subject} failed: {_said_by(error)}", hint)


def wrong_revision(repository: str, revision: str) -> ZooError:
    return ZooError(
        f"{repository} has no revision {revision!r} on {hub_host()}",
        "give a branch, a tag or the full 40-digit commit id: mirrors know no short ones",
    )


def hub_host() -> str:
    return re.split("[/?#;]", re.sub(r"^[^/]*//([^?]*@)?|^[^?]*@", "", constants.ENDPOINT))[0]


def _refusal(error: errors.HfHubHTTPError, repository: str, subject: str) -> ZooError:
    status, host = error.response.status_code, hub_host()
    access = "check that your token may read it" if get_token() else _LOG_IN
    if isinstance(error, errors.GatedRepoError):
        return ZooError(
            f"{repository} is gated, and access has not been granted (HTTP {status})",
            f"accept its terms at https://huggingface.co/{repository}, and {access}",
        )
    if isinstance(error, errors.DisabledRepoError):
        return ZooError(f"{repository} has been disabled on the Hub", "choose another model")
    if status == 401 and not isinstance(error, errors.RepositoryNotFoundError) and get_token():
        return ZooError(
            f"{host} does not accept your token (HTTP 401)",
            f"it may have expired: {_LOG_IN} with a new one",
        )
    if status == 403:
        return ZooError(
            f"{host} refuses {subject} (HTTP 403): private, gated, or not found on a mirror",
            f"check the spelling, and {access}; a copy on disk imports by its path",
        )
    if status in (401, 404):
        return ZooError(
            f"{subject} was not found on {host}: it does not exist, or is private",
            f"check the spelling (a path starts with ./); if it is private, {access}",
        )
    if status == 429:
        return ZooError(
            f"{host} limits how often you may ask (HTTP 429), and {subject} is not in the cache",
            "wait a few minutes and try again; with HF_TOKEN set the limit is higher",
        )
    return ZooError(f"{host} failed to serve {subject} (HTTP {status})", "try again later")


def _said_by(error: BaseException) -> str:
    """Without tokens. ZooError masks the signed addresses."""
    said = " ".join(f"{type(error).__name__}: {error}".split())
    return re.sub(rf"(?<=Bearer )\S+|{re.escape(get_token() or '***')}", "***", said)


def _cause(error: BaseException) -> BaseException:
    """The client reports most failed downloads as a miss in its cache, caused by the failure."""
    wrapped = isinstance(error, errors.LocalEntryNotFoundError) or type(error) is ValueError
    return error.__cause__ if wrapped and error.__cause__ else error


def _is_bad_token(error: BaseException) -> bool:
    return isinstance(error, httpx.LocalProtocolError | UnicodeEncodeError)
