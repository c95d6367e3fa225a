import errno
import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import pytest
from huggingface_hub import constants

from support.hub import hub_for_this_process
from zoo._base.events import listening
from zoo.plugin import FileInfo, ZooError
from zoo_plugins.sources.hub import HubSource

WEIGHTS = bytes(range(256)) * 8
FILES = {"config.json": b"{}", "model.safetensors": WEIGHTS, "pytorch_model.bin": b"old"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with hub_for_this_process(tmp_path, monkeypatch) as hub:
        hub.commit = hub.publish("org/name", FILES)
        yield hub


@pytest.fixture
def events():
    seen = []
    with listening(seen.append):
        yield seen


@pytest.fixture(params=["offline mode", "no network", 503, 429, "html"])
def lose_the_hub(request, hub, monkeypatch):
    def lose():
        if request.param == "offline mode":
            monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        elif request.param == "no network":
            hub.stop()
        else:
            hub.fail("/", request.param)
        return request.param

    return lose


def snapshot(text="org/name", revision=None):
    location = HubSource().locate(text, Path())
    return HubSource().snapshot(replace(location, revision=revision or location.revision))


def failure(text="org/name", revision=None):
    with pytest.raises(ZooError) as caught:
        snapshot(text, revision).fetch("model.safetensors")
    return f"{caught.value.message}\n{caught.value.hint}"


def test_files_are_listed_first_and_only_fetched_on_demand(hub, events, capfd):
    listed = snapshot()
    assert listed.revision == hub.commit
    assert listed.files["config.json"] == FileInfo(size=2)
    assert listed.files["model.safetensors"].sha256 == hashlib.sha256(WEIGHTS).hexdigest()
    assert listed.fetch("model.safetensors").read_bytes() == WEIGHTS
    assert hub.downloads == ["model.safetensors"]
    assert events[-1][:4] == ("progress", "downloading model.safetensors", 2048, 2048)
    assert capfd.readouterr() == ("", "")
    assert not any("torch/" in agent or "agent/" in agent for agent in hub.user_agents)


def test_a_cached_commit_needs_no_request_and_shows_no_progress(hub, events):
    snapshot().fetch("model.safetensors")
    hub.requests.clear()
    events.clear()
    assert snapshot(revision=hub.commit).fetch("model.safetensors").read_bytes() == WEIGHTS
    assert (hub.requests, events) == ([], [])


def test_the_cache_is_shared_with_the_hubs_own_client(hub):
    ours = snapshot().fetch("config.json")
    assert Path(huggingface_hub.hf_hub_download("org/name", "config.json")) == ours
    assert hub.downloads == ["config.json"]


def test_the_clients_cache_gets_only_what_the_client_itself_would_write(hub, tmp_path):
    def contents(folder):
        return {path.relative_to(folder) for path in folder.rglob("*")}

    for name in FILES:
        snapshot().fetch(name)
        huggingface_hub.hf_hub_download(
            "org/name", name, revision=hub.commit, cache_dir=tmp_path / "alone"
        )
    assert contents(tmp_path / "hub") == contents(tmp_path / "alone")


def test_a_newer_commit_leaves_other_programs_their_model_offline(hub):
    theirs = huggingface_hub.snapshot_download("org/name")
    hub.publish("org/name", FILES | {"config.json": b"newer"})
    snapshot().fetch("config.json")
    hub.stop()
    assert huggingface_hub.snapshot_download("org/name", local_files_only=True) == theirs
    assert snapshot().fetch("config.json").read_bytes() == b"newer"


def test_offline_a_commit_that_another_program_fetched_since_is_the_newest(hub):
    snapshot().fetch("config.json")
    hub.publish("org/name", FILES | {"config.json": b"newer"})
    huggingface_hub.snapshot_download("org/name")
    hub.stop()
    assert snapshot().fetch("config.json").read_bytes() == b"newer"
    assert snapshot(revision=hub.commit[:7]).fetch("config.json").read_bytes() == b"{}"


def test_afresh_no_cached_commit_stands_in_for_a_branch(hub):
    snapshot().fetch("config.json")
    hub.fail("/", 503)
    location = replace(HubSource().locate("org/name", Path()), afresh=True)
    with pytest.raises(ZooError, match="not known what main"):
        HubSource().snapshot(location)
    assert HubSource().snapshot(replace(location, revision=hub.commit)).revision == hub.commit


def test_a_branch_is_followed_and_a_commit_is_not(hub):
    snapshot().fetch("config.json")
    hub.publish("org/name", {"config.json": b"newer"})
    hub.publish("org/name", {"config.json": b"proposed"}, branch="refs/pr/1")
    assert snapshot().fetch("config.json").read_bytes() == b"newer"
    assert snapshot("org/name@refs/pr/1").fetch("config.json").read_bytes() == b"proposed"
    assert snapshot(revision=hub.commit).fetch("config.json").read_bytes() == b"{}"


@pytest.mark.parametrize("mirror", [False, True])
def test_a_wrong_revision_is_told_from_a_short_commit_id(hub, mirror):
    hub.mirror = mirror
    assert snapshot(revision=hub.commit[:7]).revision == hub.commit
    for revision in ("v9", "0" * 40, "../../x"):
        assert f"has no revision {revision!r}" in failure(revision=revision)


def test_a_warm_cache_serves_the_same_files_without_the_hub(hub, lose_the_hub, events):
    online = snapshot()
    online.fetch("model.safetensors")
    lose_the_hub()
    offline = snapshot()
    assert (offline.revision, offline.files) == (hub.commit, online.files)
    assert offline.fetch("model.safetensors").read_bytes() == WEIGHTS
    assert "comes from the cache" in next(event.text for event in events if event.kind == "note")
    with pytest.raises(ZooError, match=r"config\.json of org/name"):
        offline.fetch("config.json")


def test_a_cold_cache_without_the_hub_names_the_cause(hub, lose_the_hub):
    causes = {"offline mode": "HF_HUB_OFFLINE", "no network": "cannot reach", "html": "sign in"}
    cause = lose_the_hub()
    assert causes.get(cause, f"HTTP {cause}") in failure()


@pytest.mark.parametrize("with_listing", [False, True])
def test_a_cache_that_another_tool_filled_offers_what_it_has(hub, with_listing):
    root = huggingface_hub.snapshot_download("org/name", ignore_patterns="*.safetensors")
    if not with_listing:
        shutil.rmtree(Path(root).parents[1] / "trees")
    hub.stop()
    assert set(snapshot().files) == {"config.json", "pytorch_model.bin"}


def test_a_missing_model_is_explained(hub):
    assert "org/other was not found" in failure("org/other")
    hub.mirror = True
    assert "refuses org/other (HTTP 403)" in failure("org/other")


@pytest.mark.parametrize("kind", ["private", "gated"])
def test_a_token_opens_a_closed_model(hub, monkeypatch, kind):
    hub.publish("org/name", FILES, **{kind: True})
    assert kind in failure()
    assert "HF_TOKEN" in failure()
    monkeypatch.setenv("HF_TOKEN", hub.token)
    opened = snapshot()
    assert opened.fetch("model.safetensors").read_bytes() == WEIGHTS
    assert opened.files["model.safetensors"].sha256 == hashlib.sha256(WEIGHTS).hexdigest()


@pytest.mark.parametrize("token", ["hf_secret", "hf_secret\x0bx", "hf_secret…"])
def test_a_bad_token_is_blamed_but_not_shown(hub, monkeypatch, token):
    hub.publish("org/name", FILES, private=True)
    monkeypatch.setenv("HF_TOKEN", token)
    assert "token" in failure().splitlines()[0]
    assert "secret" not in failure()


@pytest.mark.parametrize(
    ("fault", "message"), [("cut", "cut short"), ("corrupt", "damaged"), (500, "HTTP 500")]
)
def test_a_failed_download_leaves_nothing_in_the_way_of_the_next(hub, fault, message):
    hub.fail("model.safetensors", fault)
    assert message in failure()
    hub.heal()
    assert snapshot().fetch("model.safetensors").read_bytes() == WEIGHTS


def test_a_damaged_download_is_not_left_for_other_programs(hub):
    hub.fail("model.safetensors", "corrupt", times=1)
    assert "damaged" in failure()
    theirs = huggingface_hub.hf_hub_download("org/name", "model.safetensors")
    assert Path(theirs).read_bytes() == WEIGHTS


def test_a_truncated_file_in_the_cache_is_fetched_again(hub):
    snapshot().fetch("model.safetensors").write_bytes(WEIGHTS[:10])
    assert snapshot().fetch("model.safetensors").read_bytes() == WEIGHTS


def test_a_full_disk_is_named(hub, monkeypatch):
    def write_to_full_disk(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("huggingface_hub.file_download.http_get", write_to_full_disk)
    assert "No space left on device\nfree some disk space" in failure()


def test_a_failed_xet_download_gives_its_cause_and_no_secret(hub, monkeypatch):
    def fail_as_xet_does(*_, **__):
        raise RuntimeError(f"CAS service error: bad certificate ({hub.url}/x?s=hush), {hub.token}")

    monkeypatch.setenv("HF_TOKEN", hub.token)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", False)
    monkeypatch.setattr("huggingface_hub.file_download.http_get", fail_as_xet_does)
    said = failure()
    assert "bad certificate" in said and "HF_HUB_DISABLE_XET=1" in said
    assert "hush" not in said and hub.token not in said


@pytest.mark.parametrize("endpoint", ["http://me:hush@{}", "http://me:hush/@{}", "http://{}?hush"])
def test_a_mirrors_credentials_are_not_shown(hub, monkeypatch, endpoint):
    host = hub.url.removeprefix("http://")
    monkeypatch.setattr(constants, "ENDPOINT", endpoint.format(host))
    assert "hush" not in failure("org/other")


def test_a_xet_download_reports_from_its_own_thread(hub, events, monkeypatch):
    from concurrent.futures import ThreadPoolExecutor

    from huggingface_hub.utils._xet_progress_reporting import XetDownloadProgressReporter

    def download_as_xet_does(url, file, *, tqdm_class, **_):
        report = SimpleNamespace(
            total_bytes=2048,
            total_bytes_completed=1024,
            total_bytes_completion_rate=1.0,
            total_transfer_bytes_completed=700,
            total_transfer_bytes_completion_rate=1.0,
        )
        bars = XetDownloadProgressReporter(
            reconstruction_desc="m: reconstructing file",
            transfer_desc="m: downloading bytes",
            log_level=0,
            tqdm_class=tqdm_class,
        )
        with bars, ThreadPoolExecutor(1) as thread:
            thread.submit(bars.update_progress, report).result()
        file.write(WEIGHTS)

    monkeypatch.setattr("huggingface_hub.file_download.http_get", download_as_xet_does)
    snapshot().fetch("model.safetensors")
    assert [event.done for event in events if event.total] == [0, 1024]


@pytest.mark.parametrize("name", ["../x", "/x", "a\\..\\..\\x", "C:x"])
def test_a_listed_name_may_not_leave_the_folder(hub, name):
    hub.publish("org/name", FILES | {name: b""})
    assert "leads outside" in failure()


def test_a_folders_page_gives_the_model_in_that_folder(hub):
    inner = {"step-1/config.json": b"inner", "onnx/model.onnx": b"graph", "other/m.onnx": b""}
    hub.publish("org/name", FILES | inner)
    page = f"{hub.url}/org/name/tree/main"
    assert snapshot(f"{page}/step-1").fetch("config.json").read_bytes() == b"inner"
    assert set(snapshot(f"{page}/onnx").files) == {"config.json", "onnx/model.onnx"}
    assert "was not found" in failure(f"{page}/absent")


@pytest.mark.hub
def test_the_real_hub_serves_a_config():
    listed = snapshot("https://huggingface.co/google-bert/bert-base-cased")
    assert b'"vocab_size": 28996' in listed.fetch("config.json").read_bytes()
    assert len(listed.files["model.safetensors"].sha256) == 64
