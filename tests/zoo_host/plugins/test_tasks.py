"""A third party's task gets all that a built-in one does."""

import math
import os
import shlex
import shutil

import pytest
from PIL import Image

from support import command_line
from support.planted_tasks import HOOKS, save_counter
from support.text_models import stored_model
from zoo import UsageError, Zoo, ZooError
from zoo._cli.models import first_run
from zoo._plugins.choice import choose
from zoo._runtime.predictor import Predictor
from zoo._store.cases import read_index
from zoo._types.specs import BackendSpec
from zoo._verify.case_files import case_inputs
from zoo._verify.samples import add_samples


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("counts")
    command_line.install_plugin(place / "site", "planted_task", HOOKS)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(place / "site")
        source = save_counter(place / "counter")
        Zoo(home=place / "home").import_model(source, task="counts", verify=False)
        shutil.rmtree(source)
        yield place


@pytest.fixture
def zoo(place):
    return Zoo(home=place / "home")


@pytest.fixture
def run(place, request):
    path = [place / "site", request.config.rootpath / "tests"]
    env = {"ZOO_HOME": str(place / "home"), "PYTHONPATH": os.pathsep.join(map(str, path))}
    return lambda *words, **more: command_line.zoo("run", "counter", *words, env=env, **more)


@pytest.mark.parametrize("isolated", [False, True])
def test_it_answers_from_its_own_stored_file_with_its_own_defaults(zoo, isolated):
    with zoo.session("counter", isolated=isolated) as session:
        best, second = session.predict(text="abb")
        assert session.predict(text=["abb", "aab"], spelled=True, skip=["b"], top_k=1) == ["a"] * 2
    assert (best["label"], second["label"]) == ("b", "a")
    assert best["score"] == pytest.approx(math.e**2 / (math.e**2 + math.e + 1))


def test_its_file_is_stored_for_no_other_task(zoo, tmp_path):
    model = zoo.import_model(save_counter(tmp_path / "plain"), verify=False)
    assert not (model.assets / "letters.json").exists()


def test_a_slip_in_its_name_is_caught(zoo, tmp_path):
    with pytest.raises(ZooError, match="no task called countss") as caught:
        zoo.import_model(save_counter(tmp_path / "slip"), task="countss")
    assert caught.value.hint == "did you mean counts?"


def test_the_command_sets_it_and_prints_a_text_that_was_not_streamed(run):
    done = run("--text", "abbccc", "--set", "spelled=true", "--set", 'skip=["c"]')
    assert done.out == "ba\n"


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("--set depth=2", "its settings are top_k, skip, spelled, fault"),
        ("--set spelled=perhaps", "cannot take spelled=perhaps"),
        ("--set spelled", "KEY=VALUE"),
        ("--set output=a.npz", "output is no setting"),
        ("--top-k 1 --set top_k=2", "top_k is set twice"),
    ],
)
def test_a_wrong_setting_is_a_usage_error(run, words, said):
    assert said in run("--text", "a", *words.split(), expect=2).err


def test_the_suggested_command_has_its_example(zoo):
    words = shlex.split(first_run(zoo.model("counter")))
    assert words == ["zoo", "run", "counter", "--text", "a $5 cab"]


def test_lower_precision_is_measured_on_its_samples(zoo, tmp_path):
    backend = choose(BackendSpec, "onnxruntime")
    assert add_samples(zoo.model("counter"), backend, tmp_path, None, None) == "2 phrases"
    counts = [case_inputs(tmp_path, case)["counts"].tolist() for case in read_index(tmp_path)]
    assert counts == [[5, 2, 0], [1, 3, 1]]


def test_a_picture_as_output_is_the_tasks_own_drawing(zoo, tmp_path):
    model = zoo.import_model(save_counter(tmp_path / "drawn"), task="counts-drawn", verify=False)
    zoo.run(model, text="abb", output=tmp_path / "out.JPG")
    drawing = Image.open(tmp_path / "out.JPG")
    assert (drawing.format, drawing.size) == ("JPEG", (3, 2))
    with pytest.raises(UsageError, match="counts draws no picture"):
        zoo.run("counter", text="abb", output=tmp_path / "none.png")
    assert not (tmp_path / "none.png").exists()


def test_an_item_mixes_text_pictures_and_sound(place):
    predict = Predictor(stored_model(place, "echo"), None).predict
    assert predict(text="Who?", image=[b"1", b"22"], audio=b"333") == [
        {"texts": ["Who?"], "bytes": [1, 3]},
        {"texts": ["Who?"], "bytes": [2, 3]},
    ]
    with pytest.raises(UsageError, match="takes text and an image for echo, and was given text"):
        predict(text="Who?")
    with pytest.raises(UsageError, match="uneven: 2 of text, and 3 of image"):
        predict(text=["a", "b"], image=[b"1"] * 3)


def test_it_is_listed_and_sound(zoo):
    (plugin,) = (each for each in zoo.plugins() if each.name == "planted_task")
    assert ("counts" in plugin.provides["task"], plugin.error) == (True, None)


def test_a_task_cannot_ask_for_a_file_elsewhere(tmp_path, monkeypatch):
    command_line.install_plugin(tmp_path, "far", HOOKS.replace("letters.json", "../letters.json"))
    monkeypatch.syspath_prepend(tmp_path)
    (plugin,) = (each for each in Zoo().plugins() if each.name == "far")
    assert "no file's name" in plugin.error
