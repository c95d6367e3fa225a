"""An export keeps the steps of its sizes, and the conditions between them."""

import numpy as np
import onnx
import pytest

import zoo
from zoo.plugin import DimRange, Stamp

GRAPH = """
<ir_version: 8, opset_import: ["": 17]>
pair (float[q] queries, float[k] keys) => (float[n] both) {
    both = Concat <axis = 0> (queries, keys)
}
"""


@pytest.fixture
def pair(tmp_path):
    model, metadata = onnx.parser.parse_model(GRAPH), {}
    Stamp(dims={"q": DimRange(4, step=4), "k": DimRange()}, conditions=("q <= k",)).write(metadata)
    onnx.helper.set_model_props(model, metadata)
    onnx.save(model, tmp_path / "pair.onnx")
    return zoo.Zoo().import_model(str(tmp_path / "pair.onnx"))


@pytest.mark.parametrize(
    ("dims", "condition"), [({"q": (8, 32)}, "q <= k"), ({"k": 8}, "q <= 8")], ids=["range", "pin"]
)
def test_an_export_imports_with_its_limits(pair, tmp_path, dims, condition):
    store = zoo.Zoo()
    store.export(pair, tmp_path / "again", dims=dims)
    readme = (tmp_path / "again/README.md").read_text()
    assert "a multiple of 4" in readme
    assert condition in readme
    ones = np.ones(12, np.float32)
    with store.session(store.import_model(str(tmp_path / "again"))) as session:
        with pytest.raises(zoo.ZooError, match="a multiple of 4"):
            session.run({"queries": ones[:9], "keys": ones[:8]})
        with pytest.raises(zoo.ZooError, match=f"needs {condition}"):
            session.run({"queries": ones, "keys": ones[:8]})


def test_pins_that_break_a_condition_are_refused(pair, tmp_path):
    with pytest.raises(zoo.ZooError, match="needs q <= k"):
        zoo.Zoo().export(pair, tmp_path / "again", dims={"q": 8, "k": 4})
