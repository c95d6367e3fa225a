import numpy as np
import onnx
from PIL import Image

from support import command_line
from support.tokenizers import write_json
from zoo import Zoo

MEAN_COLOUR = """
<ir_version: 8, opset_import: ["": 17]>
colour (float[batch, 3, 4, 4] pixel_values) => (float[batch, 3] logits) {
    logits = ReduceMean <axes = [2, 3], keepdims = 0> (pixel_values)
}
"""


def test_each_picture_gets_an_answer_and_a_row_of_the_outputs(tmp_path):
    folder = tmp_path / "colour"
    write_json(folder / "config.json", {"id2label": {0: "red", 1: "lime", 2: "blue"}})
    settings = {"do_normalize": False, "do_rescale": True, "size": {"height": 4, "width": 4}}
    write_json(folder / "preprocessor_config.json", settings)
    onnx.save(onnx.parser.parse_model(MEAN_COLOUR), folder / "model.onnx")
    Zoo().import_model(folder, verify=False)
    for colour in ("blue", "red"):
        Image.new("RGB", (4, 4), colour).save(tmp_path / f"{colour}.png")
    pictures = ("--image", tmp_path / "blue.png", "--image", tmp_path / "red.png")
    done = command_line.zoo("run", "colour", *pictures, "-o", tmp_path / "out.npz", "--json")
    assert [answer[0]["label"] for answer in done.json["result"]] == ["blue", "red"]
    assert done.json["truncated"] == []
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["logits"], np.eye(3)[[2, 0]])
