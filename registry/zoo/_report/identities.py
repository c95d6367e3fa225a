"""The ids and names that tell a merged report's columns and rows apart, and the way back."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from zoo._report.report import CoverageReport, ModelCoverage
from zoo._types.results import BackendInfo

_SHORT_DIGEST = 8


class Runtime(NamedTuple):
    """What a column measured, whatever its id is in one report."""

    backend: str
    """The name and options, as `--backend` takes them."""
    version: str
    device: str


class Build(NamedTuple):
    """What a row measured."""

    name: str
    digest: str


def runtime_of(column: BackendInfo) -> Runtime:
    version, device = column.version or "unknown", column.device
    for suffix in (f"@{version}/{device}", f"@{version}", f"@{device}"):
        if column.id.endswith(suffix):
            return Runtime(column.id.removesuffix(suffix), version, device)
    return Runtime(column.id, version, device)


def runtimes_of(report: CoverageReport) -> dict[str, Runtime]:
    return {column.id: runtime_of(column) for column in report.backends}


def build_of(model: ModelCoverage) -> Build:
    name, at, mark = model.name.rpartition("@")
    marked = at and mark in (_short(model.digest), model.digest)
    return Build(name if marked else model.name, model.digest)


def telling_ids(runtimes: Iterable[Runtime]) -> dict[Runtime, str]:
    """`tract`, or `tract@0.22`, `torch-cuda@NVIDIA H100`, `torch-cuda@2.8/NVIDIA H100`."""
    alike: defaultdict[str, set[Runtime]] = defaultdict(set)
    for runtime in runtimes:
        alike[runtime.backend].add(runtime)
    ids = {}
    for backend, group in alike.items():
        versions, devices = {each.version for each in group}, {each.device for each in group}
        for runtime in group:
            marks = [runtime.version] * (len(versions) > 1) + [runtime.device] * (len(devices) > 1)
            ids[runtime] = f"{backend}@{'/'.join(marks)}" if marks else backend
    return ids


def telling_names(builds: Iterable[Build]) -> dict[Build, str]:
    """`bert`, or `bert@3fa4c1d0` where that name has several digests."""
    digests: defaultdict[str, set[str]] = defaultdict(set)
    for name, digest in builds:
        digests[name].add(digest)
    names = {}
    for name, group in digests.items():
        enough = len(set(map(_short, group))) == len(group)
        for digest in group:
            mark = _short(digest) if enough else digest
            names[Build(name, digest)] = f"{name}@{mark}" if len(group) > 1 else name
    return names


def natural_order(text: str) -> list[tuple[int, str]]:
    """1.9 before 1.10."""
    parts = re.split(r"([0-9]+)", text)
    return [(len(part) if number % 2 else 0, part) for number, part in enumerate(parts)]


def _short(digest: str) -> str:
    return digest.rpartition(":")[2][:_SHORT_DIGEST]
