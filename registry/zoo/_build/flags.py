"""The flags of `zoo import`, checked and in the types that an entry has."""

import os
from collections.abc import Mapping
from typing import Any
from zoo._base.addresses import is_address
from zoo._base.addresses import masked
from zoo._catalog.notation import PRECISIONS
from zoo._catalog.notation import canonical_dtype
from zoo._catalog.notation import parse_dim
from zoo._catalog.notation import parse_input
from zoo._types.specs import ImporterSpec
from zoo._types.specs import PassSpec
from zoo._base.errors import UsageError
from zoo._plugins.choice import choose
from zoo._build.policy import Policy


Flags = Mapping[str, Any]
"""The keys of an entry. Only those that the user gave are there."""




def checked_flags(flags: Mapping[str, Any], policy: Policy, models: int) -> Flags:
    """Raises for what is wrong whichever model it is applied to."""
    if policy.locked and not policy.verify:
        raise UsageError("--locked requires a verified import", "leave out --no-verify")
    given = _given(flags)
    for flag in ("name", "revision", "file", "bundle"):
        if flag in given and models != 1:
            raise UsageError(f"--{flag} suits one model only", "import them one at a time")
    check_bundle(given.get("bundle"))
    if "importer" in given:
        choose(ImporterSpec, given["importer"])
    for text in given.get("passes", ()):
        choose(PassSpec, text)
    return given


def check_bundle(bundle: str | None) -> None:
    if bundle and is_address(bundle):
        raise UsageError(
            f"a bundle is a file or folder on this machine, and {masked(bundle)} is an address",
            "download it, and give its path",
        )


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    given = {key: value for key, value in flags.items() if value}
    for key in {"bundle", "tokenizer"} & given.keys():
        given[key] = os.fspath(given[key])
    for key in {"inputs", "passes"} & given.keys():
        given[key] = (given[key],) if isinstance(given[key], str) else tuple(given[key])
    if "inputs" in given:
        given["inputs"] = tuple(map(parse_input, given["inputs"]))
    if "dtype" in given:
        given["dtype"] = canonical_dtype(str(given["dtype"]))
        if given["dtype"] not in PRECISIONS:
            raise UsageError(f"the dtype cannot be {given['dtype']}", "choose float16 or int8")
    if "dims" in given:
        given["dims"] = dict(parse_dim(f"{dim}={size}") for dim, size in given["dims"].items())
    return given
