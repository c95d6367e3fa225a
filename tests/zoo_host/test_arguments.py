"""Methods and commands take their arguments alike."""

from pathlib import Path

import pytest

from support.acme import save_difference
from zoo import UsageError, Zoo
from zoo._cli.main import run


def test_lock_and_remove_take_models_as_the_other_methods_do(tmp_path):
    zoo = Zoo()
    model = zoo.import_model(save_difference(tmp_path), save=True)
    assert zoo.lock([]) == {}
    assert not Path("zoo.lock").exists()
    assert zoo.lock([model])["difference"].changed
    assert not zoo.lock(model)["difference"].changed
    assert zoo.remove_unused().removed == ()
    assert zoo.remove([model]).removed == ("difference",)


def test_run_says_where_arrays_go():
    with pytest.raises(UsageError, match=r"\.npz"):
        Zoo().run("net", inputs={"x": [1.0]})


@pytest.mark.parametrize("command", ["import", "export -o out", "bench", "tune"])
def test_a_dimension_has_one_size(command, capsys):
    assert run([*command.split(), "./net.onnx", "--dim", "batch=1", "--dim", "batch=2"]) == 2
    assert "batch is given two sizes" in capsys.readouterr().err
