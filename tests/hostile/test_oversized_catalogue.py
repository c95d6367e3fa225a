"""A zoo.yaml, zoo.lock or report past a stated limit is refused, under a cap on memory and time."""

import json
import subprocess
import sys

import pytest

from zoo import Zoo, ZooError
from zoo._catalog.lock import LockedCase, LockedInput
from zoo._verify.locked_values import locked_inputs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")

CAPPED = """
import json, resource, sys
from pathlib import Path
from zoo import CoverageReport, ZooError
from zoo._catalog.catalog import Catalog

resource.setrlimit(resource.RLIMIT_AS, (400 << 20, 400 << 20))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
readers = {
    "zoo.yaml": lambda path: Catalog(path).entries,
    "zoo.lock": lambda path: Catalog(path.with_name("zoo.yaml")).pins,
    "r.json": CoverageReport.load,
}
said = {}
for path in Path(sys.argv[1]).glob("*/*"):
    try:
        readers[path.name](path)
    except ZooError as error:
        said[path.parent.name] = error.message
print(json.dumps(said))
"""


def bomb(first, level):
    lines = [f"x-{n + 1}: &a{n + 1} {level(', '.join([f'*a{n}'] * 9))}" for n in range(12)]
    return "\n".join([f"x-0: &a0 {first}", *lines, "models: {m: *a12}"])


def entries(count, value="s"):
    return "models:\n" + "".join(f"  m{number}: {value}\n" for number in range(count))


SIZES = ",".join(f"d{number}=1" for number in range(5000))
NESTED = '{"format": 1, "backends": [], "later": ' + "[" * 1_000_000
CASES = {
    # A number stands for a file of that many zeros, which takes no room on the disk.
    "huge manifest": ("zoo.yaml", 1 << 33, "larger than the 4 MB"),
    "alias bomb": ("zoo.yaml", bomb("x", "[{}]".format), "more than 1,000,000 values"),
    "merge bomb": ("zoo.yaml", bomb("{a: b}", "{{<<: [{}]}}".format), "more than 1,000,000 values"),
    "text bomb": (
        "zoo.yaml",
        f'x-a: &a {{source: s, dims: "{SIZES}"}}\n{entries(9000, "*a")}',
        "more than 1,000,000 values",
    ),
    "many values": ("zoo.yaml", "x-a: [" + "1," * 2_000_000 + "]", "more than 1,000,000 values"),
    "brackets": ("zoo.yaml", "models: " + "{a: " * 900_000, "nest more than 32"),
    "dashes": ("zoo.yaml", "- " * 1_000_000, "nest more than 32"),
    "many entries": ("zoo.yaml", entries(10_001), "may have 10,000"),
    "long text": ("zoo.yaml", entries(1, "s" * 70_000), "more than 65,536 characters"),
    "huge lock": ("zoo.lock", 1 << 33, "larger than the 100 MB"),
    "nested lock": ("zoo.lock", NESTED, "damaged"),
    "huge report": ("r.json", 1 << 33, "larger than the 512 MB"),
    "nested report": ("r.json", NESTED, "damaged"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    root = tmp_path_factory.mktemp("oversized")
    for case, (name, content, _) in CASES.items():
        (root / case).mkdir()
        with (root / case / name).open("w") as file:
            file.truncate(content) if isinstance(content, int) else file.write(content)
    return json.loads(subprocess.check_output([sys.executable, "-c", CAPPED, root], timeout=300))


@pytest.mark.parametrize("case", CASES)
def test_it_is_refused_by_name(refusals, case):
    name, _, message = CASES[case]
    assert name in refusals[case]
    assert message in refusals[case]


def test_a_lock_cannot_ask_for_an_enormous_input():
    declared = LockedInput(dtype="float32", shape=(20_000, 20_000))
    with pytest.raises(ZooError, match="more than 100,000,000 elements"):
        locked_inputs(LockedCase(graph="model", inputs={"x": declared}, outputs={}))


def test_the_most_entries_allowed_are_listed(tmp_path):
    shared = "x-a: &a {task: fill-mask, dims: {batch: 1}, backends: [onnxruntime, tract]}\n"
    (tmp_path / "zoo.yaml").write_text(shared + entries(10_000, "{<<: *a, source: acme/model}"))
    listed = Zoo(manifest=tmp_path, home=tmp_path / "store").list_models()
    assert (len(listed), listed[-1].name, listed[-1].task) == (10_000, "m9999", "fill-mask")
