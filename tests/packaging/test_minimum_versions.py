"""The oldest versions that pyproject.toml allows, all at once. `make test` has the newest."""

import pytest

from support.installing import PROJECT, ROOT, check_main_job, floors

# Quick tests that reach the dependencies which the main job uses little or not at all.
SLICE = [
    "formats",
    "plugins/sources/test_url.py",
    "zoo_host/catalog/test_manifest.py",
    "zoo_host/catalog/test_saving.py",
    "zoo_host/cli/test_terminal.py",
    "zoo_host/report/test_baseline.py",
    "plugins/tasks/pictures/test_reading.py",
    "plugins/tasks/tokenization/test_loading.py",
    "zoo_host/verify/test_compare.py",
]


@pytest.mark.hub
def test_the_minimum_versions_do_the_main_job_and_pass_a_slice_of_the_tests(fresh, wheel):
    fresh.install(wheel, "pytest", "hypothesis", pins=floors(PROJECT["dependencies"]))
    check_main_job(fresh)
    fresh.pytest(*(ROOT / "tests" / name for name in SLICE))
