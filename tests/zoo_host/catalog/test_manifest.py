import subprocess
import sys

import pytest

from zoo._base.errors import UsageError, ZooError
from zoo._catalog.entry import Entry, Expectation
from zoo._catalog.manifest import read_manifest
from zoo._types.model import TensorInfo


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "zoo.yaml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifest(path)

    return read


def entry_with(lines):
    return "models:\n  m:\n    source: s\n" + "".join(f"    {line}\n" for line in lines.split("\n"))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_file_is_read_as_editors_save_it(read, encoding, newline):
    text = "---\nformat: '1'\nmodels:\n  modèle: org/a  # short\n  b:\n    source: ' org/b '\n---\n"
    assert read(text.replace("\n", newline).encode(encoding)) == {
        "modèle": Entry(name="modèle", source="org/a"),
        "b": Entry(name="b", source="org/b"),
    }


@pytest.mark.parametrize("text", ["", "# nothing\n", "---\n", "models:\n", "format:\nmodels: {}"])
def test_an_empty_file_has_no_models(read, text):
    assert read(text) == {}


@pytest.mark.parametrize("text", ["0123456", "1.10", "no", "1e5", "2024-01-01", "12:30", "0x10"])
def test_names_and_revisions_stay_text(read, text):
    assert read(f"models:\n  {text}:\n    source: s\n    revision: {text}\n") == {
        text: Entry(name=text, source="s", revision=text)
    }


X, Y = TensorInfo("x", "float32", ("batch", 3)), TensorInfo("y", "int64", ())
EXPECTED = Expectation(inputs={"x": [[1, 2]]}, output="y", values=[-0.5], tolerance=0.0001)


@pytest.mark.parametrize(
    ("lines", "fields"),
    [
        ("task:\ndims: ~\npasses: []\ntrust: null\nexpect:", {}),
        ("trust: Yes", {"trust": True}),
        ("trust: 'false'", {}),
        ("dtype: FP16", {"dtype": "float16"}),
        ("dims: {batch: '1', n: 010}", {"dims": {"batch": 1, "n": 10}}),
        ("dims: [batch=1, n = 2]", {"dims": {"batch": 1, "n": 2}}),
        ("dims: batch=1, n=2", {"dims": {"batch": 1, "n": 2}}),
        ("dims:\n- batch: 1", {"dims": {"batch": 1}}),
        ("inputs:\n- x=float32[batch, 3]\n- y=int64[]", {"inputs": (X, Y)}),
        ("inputs:\n  x: float32[batch,3]\n  y: int64[]", {"inputs": (X, Y)}),
        ("inputs: x=float32[batch,3], y=int64[]", {"inputs": (X, Y)}),
        ("backends: tract", {"backends": ("tract",)}),
        ("backends: onnxruntime, tract", {"backends": ("onnxruntime", "tract")}),
        (
            "backends: [ov:precision=bf16,n=2, tract]",
            {"backends": ("ov:precision=bf16,n=2", "tract")},
        ),
        ("passes:\n- opset:version=17,x=1\n-", {"passes": ("opset:version=17,x=1",)}),
        (
            "expect: {inputs: {x: [[1, '2']]}, output: y, values: [-.5], tolerance: 1e-4}",
            {"expect": (EXPECTED,)},
        ),
        (
            "expect:\n- &e {inputs: {x: [[1,2]]}, output: y, values: [-.5], tolerance: 1e-4}\n- *e",
            {"expect": (EXPECTED, EXPECTED)},
        ),
    ],
)
def test_values_are_read_as_people_type_them(read, lines, fields):
    assert read(entry_with(lines))["m"] == Entry(name="m", source="s", **fields)


def test_merge_keys_follow_yamls_precedence(read):
    entries = read(
        "first: &first {task: a, file: a}\n"
        "x-second: &second {task: b, file: b, dtype: int8}\n"
        "models:\n  m: {file: own, <<: [*first, *second], source: s}\n"
    )
    assert entries["m"] == Entry(name="m", source="s", task="a", file="own", dtype="int8")


BOMB = "x-0: &a0 [1, 1, 1, 1, 1, 1, 1, 1]\n" + "".join(
    f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 8)}]\n" for n in range(1, 20)
)
CHAIN = "x-0: &a0 [1]\n" + "".join(f"x-{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))


@pytest.mark.parametrize(
    ("text", "line", "message", "hint"),
    [
        (entry_with("revison: x"), 4, "unknown key 'revison'", "'revision'"),
        (entry_with("Task: x"), 4, "unknown key 'Task'", "'task'"),
        (entry_with("expect:\n  outputs: y"), 5, "unknown key 'outputs'", "'output'"),
        ("format: 1\nmodel:\n  a: b\n", 2, "unknown key 'model'", "'models'"),
        (entry_with("source: t"), 4, "duplicate key 'source' .* first on line 3", "remove"),
        ("models:\n  a: x\n  'a': y\n", 3, "duplicate key 'a'", "rename"),
        (entry_with("dims: [n=1, n=2]"), 4, "duplicate dimension", "remove"),
        ("models:\n  a:\n    task: t\n", 3, "has no source", "source:"),
        ("models:\n  a:\n  source: s\n", 2, "has no source", "indented"),
        ("models:\n  a: s\n  task: t\n", 3, "'task' is a key of a model", "indent"),
        ("models:\n  a:\n    source:org/a\n", 3, "no space", "ordinary"),
        ("models:\n  - a\n", 2, "must be a mapping, not a list", "no dash"),
        ("models:\n  '': s\n", 2, "name is empty", "choose"),
        ("future: 1\nformat: 2\n", 2, "has format 2", "upgrade"),
        ("models:\n\ta: s\n", 2, "not valid YAML", "tab"),
        ("```yaml\nmodels:\n```\n", 1, "not valid YAML", "Markdown"),
        ("models:\n  a:\n    source:\xa0s\n    task: t\n", 3, "not valid YAML", "non-breaking"),
        (
            entry_with("inputs: [x=float32[1,3]]"),
            4,
            "not valid YAML",
            "quote text that has brackets",
        ),
        (entry_with('file: "C:\\models"'), 4, "not valid YAML", "forward slashes"),
        (entry_with('file: "a\\new"'), 4, "control character", "forward slashes"),
        (entry_with("description: Note: mine"), 4, "not valid YAML", "quote"),
        (entry_with("dims: {batch: 1.5}"), 4, "'1.5' is no size", "NAME=SIZE"),
        (entry_with("dims: {batch:1}"), 4, "has no size", "batch: 1"),
        (entry_with("inputs: x=flaot32[1]"), 4, "unknown type", "'float32'"),
        (entry_with("trust: maybe"), 4, "trust is 'maybe'", "true or false"),
        (entry_with("dtype: int3"), 4, "dtype cannot be", "int8"),
        (entry_with("task: [a]"), 4, "takes text, not a list", "one value"),
        (entry_with("passes: [version=17]"), 4, "follows no", "name:option"),
        (entry_with("expect: {values: [[1], [1, 2]]}"), 4, "differ in length", "same length"),
        (entry_with("expect:\n  tolerance: 0,001"), 5, "no number", "1e-4"),
        (entry_with("task: !!python/name:os.getcwd"), 4, "tag", "remove"),
        ("models: &m\n  a: *m\n", 2, "no finished value", "&m"),
        ("models:\n---\nmodels:\n", 3, "second YAML document", "---"),
        ("models:\n  modèle: s\n".encode("cp1252"), 2, "not UTF-8", "save"),
        ("models: " + "[" * 200_000, 1, "nest", "brackets"),
        ("models: " + "[" * 40 + "]" * 40, 1, "nest more than 32", "brackets"),
        (CHAIN, 32, "nest more than", "brackets"),
        (BOMB, 7, "more than 1,000,000 values", "bundle"),
    ],
    ids=lambda value: repr(value)[-30:],
)
def test_a_mistake_is_named_with_its_line(read, text, line, message, hint):
    with pytest.raises(ZooError, match=rf"zoo\.yaml, line {line}: .*{message}") as caught:
        read(text)
    assert hint in caught.value.hint
    assert not isinstance(caught.value, UsageError)


def test_a_missing_or_huge_file_is_refused(read, tmp_path):
    with pytest.raises(ZooError, match="cannot read"):
        read_manifest(tmp_path / "zoo.yaml")
    with pytest.raises(ZooError, match="larger than"):
        read("#" * (5 << 20))


def test_reading_imports_nothing_heavy():
    code = "import sys, zoo._catalog.manifest; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"numpy", "onnx", "huggingface_hub", "ruamel"} & set(loaded)


def test_an_edit_is_seen_by_the_next_read(read):
    read("models: {a: s}").clear()
    assert list(read("models: {a: s}")) == ["a"]
    assert list(read("models: {b: s}")) == ["b"]
