"""A Hub that stalls, cuts its answers short, limits the rate, fails, or serves the wrong bytes."""

from pathlib import Path

import huggingface_hub
import pytest
from huggingface_hub import constants

from support.hostile import stored_factor, write_net
from support.hub import hub_for_this_process
from support.importing import serving, stored_files
from zoo import Zoo, ZooError
from zoo._base.events import listening
from zoo_plugins.sources.hub import HubSource

FILES = {"config.json": b'{"layers": 12}', "model.safetensors": bytes(range(256)) * 8}
STEPS = ["/revision/", "/tree/", *FILES]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with hub_for_this_process(tmp_path, monkeypatch) as hub:
        hub.publish("org/name", FILES)
        yield hub


def fetch_all():
    snapshot = HubSource().snapshot(HubSource().locate("org/name", Path()))
    return {name: snapshot.fetch(name).read_bytes() for name in snapshot.files}


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("stall", "does not answer"),
        ("cut", "cut short"),
        ("corrupt", "arrived damaged|as the Hub does"),
        (429, "HTTP 429"),
        (503, "HTTP 503"),
    ],
)
def test_a_lasting_fault_is_named_and_leaves_nothing_bad(hub, monkeypatch, step, fault, message):
    hub.fail(step, fault)
    with monkeypatch.context() as patch:
        if fault == "stall":
            limit = "HF_HUB_DOWNLOAD_TIMEOUT" if step in FILES else "HF_HUB_ETAG_TIMEOUT"
            patch.setattr(constants, limit, 0.05)
        with pytest.raises(ZooError, match=message):
            fetch_all()
    assert sum(step in path for path in hub.requests) <= 13

    hub.heal()
    assert fetch_all() == FILES


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("fault", ["cut", 429, 503])
def test_a_passing_fault_is_retried(hub, step, fault):
    hub.fail(step, fault, times=2)
    assert fetch_all() == FILES


@pytest.mark.parametrize("step", STEPS)
def test_the_wait_that_the_hub_asks_for_is_kept_and_told(hub, step):
    hub.fail(step, 429, times=2)
    hub.fault_headers, events = {"Retry-After": "40"}, []
    with listening(events.append):
        assert fetch_all() == FILES

    assert hub.waits and min(hub.waits) >= 40
    assert any("limits how often you may ask; retry 1/5" in event.text for event in events)


def test_a_warm_cache_is_used_without_waiting(hub):
    fetch_all()
    hub.fail("/", 503)
    assert (fetch_all(), hub.waits) == (FILES, [])


def test_wrong_bytes_do_not_outlast_a_process_that_died_before_checking_them(hub, monkeypatch):
    download = huggingface_hub.hf_hub_download

    def download_and_die(repository, name, **options):
        result = download(repository, name, **options)
        if name == "model.safetensors":
            raise SystemExit
        return result

    hub.fail("model.safetensors", "corrupt", times=1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(huggingface_hub, "hf_hub_download", download_and_die)
        fetch_all()

    assert fetch_all() == FILES


def test_a_damaged_update_leaves_the_last_good_model(own_store, tmp_path):
    with serving(tmp_path / "cache") as hub:
        hub.publish("org/net", write_net(tmp_path / "files" / "model.onnx", 2).parent)
        Zoo().import_model("org/net")
        before = stored_files(own_store)
        hub.publish("org/net", write_net(tmp_path / "files" / "model.onnx", 3).parent)
        hub.fail("model.onnx", "corrupt")
        with pytest.raises(ZooError, match=r"model\.onnx of org/net arrived damaged"):
            Zoo().import_model("org/net")

    assert stored_files(own_store) == before and stored_factor(own_store, "org/net") == 2
