"""A third party's plugins of each kind, with their options."""

from pathlib import Path

import numpy as np
import onnx
import pytest

from support.acme import DIFFERENCE, install_acme, save_difference
from support.command_line import zoo
from zoo import UsageError, Zoo, ZooError


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("acme")
    install_acme(place / "site")
    Zoo(home=place / "home").import_model(save_difference(place))
    np.savez(place / "in.npz", a=[[5, 3]], b=[[1, 1]])
    (place / "native").mkdir()
    (place / "native/graph.acme").write_text(DIFFERENCE)
    return place


@pytest.fixture
def api(place, monkeypatch):
    monkeypatch.syspath_prepend(place / "site")
    return Zoo(home=place / "home")


def test_a_source_an_importer_and_a_pass_work_together(api, place):
    model = api.import_model(f"acme://{place}/native", passes=["sign:by=007"])
    assert (model.name, model.revision, model.importer) == ("native", "first", "acme")
    assert onnx.load(model.graphs[0].path).doc_string == "signed by 007"


def test_an_importer_takes_options(api, place):
    model = api.import_model(place / "native", name="older", importer="acme:opset=14")
    assert onnx.load(model.graphs[0].path).opset_import[0].version == 14


def test_a_backend_needs_only_load_and_run(api, place):
    result = api.run("difference", backend="acme:offset=0.5", inputs=place / "in.npz").result
    np.testing.assert_equal(result["y"], [[4.5, 2.5]])
    assert api.verify("difference", backend="acme").verification.status == "verified"


def test_an_exporter_takes_options(api, tmp_path):
    with pytest.raises(ZooError, match="cannot run what it writes"):
        api.export("difference", tmp_path / "out", to="acme:suffix=text")
    exported = api.export("difference", tmp_path / "out", to="acme:suffix=text", verify=False)
    assert "Sub" in Path(exported.path, "model.text").read_text()


@pytest.mark.parametrize(
    ("backend", "message"),
    [
        ("acme:offset=far", "cannot take offset=far"),
        ("acme:offset", "cannot read the option"),
        ("acme:offset=1,offset=2", "cannot read the option"),
        ("acne", "no backend called acne"),
    ],
)
def test_a_miswritten_choice_is_wrong_usage(api, backend, message):
    with pytest.raises(UsageError, match=message):
        api.session("difference", backend=backend)


@pytest.mark.parametrize(
    "command",
    [
        "run difference --inputs in.npz --backend acme:speed=9",
        "verify difference --backend acme:speed=9",
        "coverage report difference --backend acme:speed=9",
        "import difference.onnx --name other --pass sign:speed=9",
        "import native --name other --importer acme:speed=9",
        "export difference -o out --to acme:speed=9",
    ],
)
def test_an_unknown_option_is_exit_2(place, command):
    env = {"PYTHONPATH": str(place / "site"), "ZOO_HOME": str(place / "home")}
    done = zoo(*command.split(), "--json", cwd=place, env=env, expect=2)
    assert "has no option speed" in done.json["error"]["message"]
