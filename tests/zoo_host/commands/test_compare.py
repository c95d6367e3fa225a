"""`zoo compare`, and a variant's figures, on a classifier of pictures whose answers are known."""

import json

import numpy as np
import pytest
from PIL import Image

from support import command_line
from support.graphs import parse, save
from support.planted_tasks import HOOKS, save_counter
from support.tokenizers import write_json
from zoo import UsageError, VerificationError, Zoo, ZooError

# The strongest channel is the class. With half as much blue again, the last two change theirs.
COLOURS = [(200, 0, 0), (0, 200, 0), (0, 0, 200), (200, 0, 50), (200, 0, 150), (0, 200, 190)]
HOSTILE = "<script>alert(1)\x1b[2J"

PLUGIN = """
from zoo.plugin import PassSpec, hookimpl

@hookimpl
def zoo_register_passes():
    yield PassSpec(name="bluer", target="tinting:bluer", kind="precision", answer_floor=0.9)

def bluer():
    import numpy as np, onnx_ir as ir

    class Bluer(ir.passes.InPlacePass):
        def call(self, model):
            gains = model.graph.initializers["gains"]
            gains.const_value = ir.tensor(np.float32([1, 1, 1.5]), name="gains")
            return ir.passes.PassResult(model, True)

    return Bluer()
"""


def save_classifier(folder, blue, labels=("red", "green", "blue")):
    graph = f"""g (float[n, 3, 8, 8] pixel_values) => (float[n, 3] logits)
        <float[3] gains = {{1, 1, {blue}}}> {{
        pooled = GlobalAveragePool (pixel_values)  flat = Flatten (pooled)
        logits = Mul (flat, gains) }}"""
    settings = {"size": {"height": 8, "width": 8}, "image_processor_type": "ViTImageProcessor"}
    write_json(folder / "preprocessor_config.json", settings | {"do_normalize": False})
    write_json(folder / "config.json", {"id2label": dict(enumerate(labels))})
    save(parse(graph), folder / "model.onnx")
    return folder


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    place = tmp_path_factory.mktemp("compare")
    command_line.install_plugin(place / "site", "tinting", PLUGIN)
    command_line.install_plugin(place / "site", "planted_task", HOOKS)
    (place / "pictures").mkdir()
    for number, colour in enumerate(COLOURS):
        Image.new("RGB", (16, 16), colour).save(place / "pictures" / f"{number}.png")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(place / "site")
        zoo, task = Zoo(home=place / "home"), "image-classification"
        zoo.import_model(save_classifier(place / "plain", 1), task=task)
        for name, *form in (("blue", 1.5), ("nan", "nan"), ("abc", 1, "abc")):
            zoo.import_model(save_classifier(place / name, *form), task=task, verify=False)
        zoo.import_model(save_counter(place / "counter"), task="counts", verify=False)
        yield place


@pytest.fixture
def zoo(place, monkeypatch):
    monkeypatch.setenv("ZOO_HOME", str(place / "home"))
    monkeypatch.setenv("COLUMNS", "80")
    return Zoo()


def test_the_json_has_the_figures_and_the_worst_first(zoo, place):
    arguments = ("compare", "plain", "blue", "--data", place / "pictures", "--json")
    found = command_line.zoo(*arguments).json
    assert (found["items"], found["agreement"], found["measure"]) == (6, 4 / 6, "same_class")
    assert found["interval"] == pytest.approx([0.300, 0.903], abs=1e-3)
    assert {each["item"] for each in found["worst"][:2]} == {4, 5}
    assert found["worst"][0]["found"][0].startswith("blue")
    assert command_line.zoo(*arguments, "--floor", 0.7, expect=1).json["flaw"]


def test_the_page_holds_its_pictures_and_replaces_no_ones_file(zoo, place, tmp_path):
    arguments = ("compare", "plain", "blue", "--data", place / "pictures", "-o")
    out = command_line.zoo(*arguments, page := tmp_path / "page.html").out
    assert "same class 0.666 (0.299 to 0.903)" in out and "4.png" in out
    assert page.read_text().count('<img src="data:image/jpeg;base64,') >= 2
    page.write_text("mine")
    command_line.zoo(*arguments, page, expect=3)
    assert page.read_text() == "mine"


def test_another_backend_agrees_on_the_tasks_samples(zoo):
    result = zoo.compare("plain", backend="reference", floor=1)
    assert (result.agreement, result.flaw, result.worst) == (1, None, ())
    assert result.items > 20 and result.interval[0] < 0.95


def test_a_bad_item_is_left_out_and_a_nan_is_a_flaw(zoo, place):
    data = [{"image": place / "pictures" / "0.png"}, {"image": place / "missing.png"}]
    with pytest.warns(UserWarning, match="1 item left out.*item 2"):
        assert zoo.compare("plain", "blue", data=data).items == 1
    assert "NaN" in zoo.compare("plain", "nan", data=data[:1]).flaw


@pytest.mark.parametrize(
    ("other", "kind", "words"),
    [
        (None, UsageError, "nothing to compare"),
        ("counter", ZooError, "cannot be compared"),
        ("abc", ZooError, "no class in common"),
    ],
)
def test_it_says_why_not(zoo, other, kind, words):
    with pytest.raises(kind, match=words):
        zoo.compare("plain", other)


def test_a_task_without_a_measure_judges_by_its_distance_and_text_stays_text(zoo, place, tmp_path):
    source = save_counter(tmp_path / "contrary")
    graph = "g (float[3] counts) => (float[3] scores) { n = Neg (counts)  scores = Softmax (n) }"
    save(parse(graph), source / "model.onnx")
    zoo.import_model(source, task="counts", verify=False)
    lines = [json.dumps({"text": text}) for text in (HOSTILE + "a" * 99, "abc")]
    (data := tmp_path / "texts.jsonl").write_text("\n".join(lines))
    page = tmp_path / "page.html"
    out = command_line.zoo("compare", "counter", "contrary", "--data", data, "-o", page).out
    assert "same answer 0.500" in out
    assert "\x1b[2J" not in out and max(map(len, out.splitlines())) <= 80
    assert "&lt;script&gt;" in page.read_text() and "<script" not in page.read_text()


def test_a_variant_is_held_to_its_answers_whatever_its_cosine(zoo, place):
    with pytest.raises(VerificationError, match=r"same class 0\.666.*floor of 0\.9") as failure:
        zoo.import_model("plain", passes=["bluer"], data=place / "pictures")
    assert "--floor 0.66" in failure.value.hint
    alike = [{"image": np.full((8, 8, 3), colour, np.uint8)} for colour in COLOURS[:4]]
    variant = zoo.import_model("plain", passes=["bluer"], data=alike)
    accuracy = variant.verification.accuracy
    assert (accuracy.items, accuracy.agreement, accuracy.floor) == (4, 1, 0.9)
    assert zoo.verify(variant, backend="reference").verification.status == "approximate"
