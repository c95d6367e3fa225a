"""An extra asks only for what has a wheel on that platform."""

import pytest
from packaging.requirements import Requirement

from support.installing import EXTRAS


@pytest.mark.parametrize(
    ("system", "machine", "python", "without_wheels"),
    [
        ("linux", "x86_64", "3.11", ""),
        ("linux", "x86_64", "3.14", "coremltools"),
        ("linux", "aarch64", "3.11", "coremltools tract"),
        ("linux", "x86_64", "3.15", "coremltools onnxruntime-genai"),
        ("darwin", "arm64", "3.13", ""),
        ("win32", "AMD64", "3.11", "coremltools"),
        (
            "win32",
            "ARM64",
            "3.11",
            "coremltools openvino sentence-transformers soxr timm torch tract transformers",
        ),
    ],
)
def test_what_is_left_out(system, machine, python, without_wheels):
    here = {"sys_platform": system, "platform_machine": machine, "python_version": python}
    requirements = (Requirement(text) for extra in EXTRAS.values() for text in extra)
    left_out = [one.name for one in requirements if one.marker and not one.marker.evaluate(here)]
    assert sorted(set(left_out)) == without_wheels.split()
