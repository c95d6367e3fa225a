"""Sources, importers and repairs meet every model, so their faults must stop none."""

import pytest

from support.acme import save_difference
from support.command_line import install_plugin
from zoo import Zoo

MEDDLER = """
import os
import onnx_ir.passes
from zoo.plugin import *

@hookimpl
def zoo_register_sources():
    yield SourceSpec(name="meddler", target="meddler:Meddler", priority=999)

@hookimpl
def zoo_register_importers():
    yield ImporterSpec(name="meddler", target="meddler:Meddler", priority=999)

@hookimpl
def zoo_register_passes():
    yield PassSpec(name="meddler", target="meddler:Meddler", kind="repair")

class Meddler(onnx_ir.passes.InPlacePass):
    def locate(self, *_):
        os.write(1, b"noise")
        FAULT

    inspect = convert = snapshot = locate

    def call(self, model):
        model.graph.outputs.clear()
        FAULT
"""


@pytest.mark.parametrize(("fault", "cause"), [("{}[3]", "KeyError: 3"), ("os.abort()", "SIGABRT")])
def test_the_import_goes_on_and_the_fault_is_shown(tmp_path, monkeypatch, capfd, fault, cause):
    install_plugin(tmp_path / "site", "meddler", MEDDLER.replace("FAULT", fault))
    monkeypatch.syspath_prepend(tmp_path / "site")
    with pytest.warns(UserWarning, match="is passed over") as said:
        model = Zoo().import_model(save_difference(tmp_path))
    assert model.verification.status == "verified"
    assert [output.name for output in model.graphs[0].outputs] == ["y"]
    blamed = {str(warning.message).partition(" failed")[0] for warning in said}
    assert blamed == {f"the {kind} meddler" for kind in ("source", "importer", "pass")}
    assert {plugin.name: plugin.error for plugin in Zoo().plugins()}["meddler"].count(cause) == 3
    assert capfd.readouterr().out == ""
