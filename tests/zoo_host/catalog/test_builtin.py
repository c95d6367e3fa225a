"""The catalogue that ships with zoo."""

import re

import pytest

from support.command_line import zoo
from zoo._build.job import job_of_entry
from zoo._catalog.catalog import builtin_catalog

CATALOG = builtin_catalog()
FLAUBERT = "flaubert/flaubert_base_cased"


@pytest.mark.parametrize("name", [n for n, e in CATALOG.entries.items() if e.source != FLAUBERT])
def test_the_lock_is_fresh_and_has_values(name):
    pin = CATALOG.pins[name]

    assert pin.entry == job_of_entry(CATALOG, CATALOG.entries[name]).requested
    assert re.fullmatch("[0-9a-f]{40}", pin.revision)
    assert all(re.fullmatch("[0-9a-f]{64}", digest) for digest in pin.files.values())
    assert set(pin.model_files) <= set(pin.files)
    assert pin.values is not None and pin.values.cases


def test_the_lock_pins_nothing_else():
    assert set(CATALOG.pins) <= set(CATALOG.entries)


@pytest.mark.hub
def test_the_real_flaubert_gives_its_published_hidden_states():
    done = zoo("import", FLAUBERT, "--json", expect=None)
    if done.code == 3:
        message = done.json["error"]["message"]
        if re.search(r"\b(40[13]|429|5\d\d)\b|reach|offline|private|gated", message):
            pytest.skip(f"FlauBERT is not served here: {message}")

    assert done.code == 0, done.err
    verification = done.json["models"][0]["verification"]
    assert verification["status"] == "verified"
    assert "published" in verification["reference"]
