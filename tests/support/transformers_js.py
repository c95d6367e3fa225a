"""Exporting for transformers.js, and running the snippet of the folder's model card."""

import json
import re
import subprocess

import pytest

from support.npm import require_npm
from zoo import Zoo

PACKAGE = require_npm("@huggingface/transformers")
MODULES = PACKAGE.folder.parents[1]
_PRINTS_JSON = "data:text/javascript,console.log = (x) => process.stdout.write(JSON.stringify(x))"


def exported(source, *dtypes, **options):
    """The folder, beside `source`. The export has compared the loader's answers with zoo's."""
    zoo, folder = Zoo(), source.parent / "web"
    model = zoo.import_model(source, name="tiny", verify=False, **options)
    for dtype in dtypes:
        zoo.import_model("tiny", dtype=dtype, floor=0.01, verify=False)
    zoo.export(model, folder, to="transformers.js")
    assert re.search(r"transformers\.js [\d.]+: [1-9]", (folder / "README.md").read_text())
    return folder


def printed(folder, *arguments):
    """What the snippet prints as it is, or else with these arguments for its `answer`."""
    (snippet,) = re.findall(r"```js\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    if arguments:
        snippet = snippet[: snippet.rindex("console.log")]
        snippet += f"console.log(await answer(...{json.dumps(arguments)}));"
    if not (link := folder.parent / "node_modules").exists():
        link.symlink_to(MODULES)
    command = [PACKAGE.node, "--import", _PRINTS_JSON, "--input-type=module"]
    ran = subprocess.run(command, input=snippet, cwd=folder, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stderr[-2000:]
    return json.loads(ran.stdout)


def scored(labels, scores, near=1e-4):
    """As a pipeline lists them: the best five."""
    best = sorted(zip(scores.tolist(), labels, strict=True), reverse=True)[:5]
    return [{"label": label, "score": pytest.approx(score, abs=near)} for score, label in best]
