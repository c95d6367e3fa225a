"""onnxruntime-webgpu on lavapipe, Mesa's Vulkan driver for the CPU."""

import os

import pytest

ALLOW = "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"


def lavapipe():
    """The variables that choose it. Only workers see them, since drivers load once a process."""
    driver = os.environ.get("ZOO_TEST_LAVAPIPE")
    if driver is None and "lvp_icd" in os.environ.get("VK_DRIVER_FILES", ""):
        driver = os.environ["VK_DRIVER_FILES"]
    if driver is None:
        pytest.skip("ZOO_TEST_LAVAPIPE does not name lavapipe's lvp_icd.*.json")
    return {"VK_DRIVER_FILES": driver, ALLOW: "1"}


def run_and_place(path, inputs, options):
    """Runs in a worker."""
    from zoo_plugins.backends.ort.webgpu import WebGpuBackend

    session = WebGpuBackend(**options).load(path)
    return session.run(inputs), session.placement()
