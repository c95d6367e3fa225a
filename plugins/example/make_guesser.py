import json
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import onnx

TEXTS = {
    "English": "the weather is what they thought it would be when the week began",
    "Italian": "la strada che porta alla stazione era vuota e silenziosa di sera",
}
GUESS = """
    <ir_version: 8, opset_import: ["": 17]>
    guess (float[26] counts) => (float[2] scores) {
        likelihoods = MatMul (weights, counts)
        scores = Softmax (likelihoods)
    }"""

counts = 1 + np.array([[text.count(c) for c in ascii_lowercase] for text in TEXTS.values()])
weights = np.log(counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)
model = onnx.parser.parse_model(GUESS)
model.graph.initializer.append(onnx.numpy_helper.from_array(weights, "weights"))

Path("guesser").mkdir(exist_ok=True)
onnx.save(model, "guesser/model.onnx")
languages = {"letters": ascii_lowercase, "names": list(TEXTS)}
Path("guesser/languages.json").write_text(json.dumps(languages))
