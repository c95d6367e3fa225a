import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from zoo._base.errors import ZooError
from zoo._catalog.entry import Entry, Expectation
from zoo._catalog.manifest import read_manifest
from zoo._catalog.save import save_entry
from zoo._types.model import TensorInfo

NEW = Entry(name="new", source="org/new")

COMMENTED = """\
# Modèles 🙂
models:

    bert:   # one
        source:   'org/bert'    # two
        revision: 0123456 # three
        # four
        dims:
            batch: 1  # five
            sequence: 8  # six
        passes:
        - first  # seven
        - second  # eight
        backends: [a,  # nine
                   b]
        description: |
            Text with # no comment
        # ten

    short: org/short  # eleven

# twelve
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "zoo.yaml"


def changed(path, text, name, **changes):
    path.write_bytes(text.encode())
    save_entry(path, replace(read_manifest(path)[name], **changes))
    return path.read_bytes().decode()


def test_a_new_file_holds_only_what_differs_from_the_defaults(path):
    save_entry(path, Entry(name="m", source="./m.onnx", dims={"batch": 1}, trust=True))
    assert path.read_text() == (
        "format: 1\nmodels:\n  m:\n    source: ./m.onnx\n    dims: {batch: 1}\n    trust: true\n"
    )


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "models:\n  new:\n    source: org/new\n"),
        ("# mine", "# mine\nmodels:\n  new:\n    source: org/new\n"),
        ("---\n", "---\nmodels:\n  new:\n    source: org/new\n"),
        ("models:  # c\n", "models:  # c\n  new:\n    source: org/new\n"),
        ("models: {} # c\nformat: 1", "models: # c\n  new:\n    source: org/new\nformat: 1\n"),
        ("models: ~\n", "models:\n  new:\n    source: org/new\n"),
        ("models:\n a: b", "models:\n a: b\n new:\n  source: org/new\n"),
        ("models: {a: b}\n", "models: {a: b, new: {source: org/new}}\n"),
        ('{"models": {}}', '{"models": {new: {source: org/new}}}\n'),
        (
            "models:\n  a:\n    source: b\n    # task: x\n# end\n",
            "models:\n  a:\n    source: b\n    # task: x\n  new:\n    source: org/new\n# end\n",
        ),
    ],
)
def test_an_entry_is_added_to_any_layout(path, before, after):
    path.write_text(before)
    save_entry(path, NEW)
    assert path.read_text() == after


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("bom", "encoding"), [("", "utf-8"), ("\ufeff", "utf-8"), ("\ufeff", "utf-16-le")]
)
def test_adding_keeps_every_other_byte(path, newline, bom, encoding):
    path.write_bytes((bom + COMMENTED).replace("\n", newline).encode(encoding))
    save_entry(path, NEW)
    expected = COMMENTED.replace("eleven\n", "eleven\n\n    new:\n        source: org/new\n")
    assert path.read_bytes() == (bom + expected).replace("\n", newline).encode(encoding)


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("changes", "old", "new"),
    [
        ({}, "", ""),
        ({"source": "org/other"}, "  'org/bert'", "'org/other'"),
        ({"revision": "1.10"}, "0123456", '"1.10"'),
        ({"revision": None}, "revision: 0123456 # three", "# three"),
        ({"dims": {"batch": 2, "sequence": 8}}, "batch: 1", "batch: 2"),
        ({"dims": {"batch": 1}}, "sequence: 8  # six", "# six"),
        ({"passes": ("first", "x:a=1,b=2", "second")}, "seven\n", "seven\n        - x:a=1,b=2\n"),
        ({"passes": ("zero", "first", "second")}, "passes:\n", "passes:\n        - zero\n"),
        ({"passes": ("second",)}, "- first  # seven", "# seven"),
        ({"backends": ("c",)}, "[a,  # nine\n                   b]", "[c]\n        # nine"),
        ({"description": "Short"}, "|\n            Text with # no comment", "Short"),
        ({"task": "fill-mask"}, "no comment\n", "no comment\n        task: fill-mask\n"),
    ],
)
def test_an_update_touches_only_its_value(path, newline, changes, old, new):
    saved = changed(path, COMMENTED.replace("\n", newline), "bert", **changes)
    assert saved == COMMENTED.replace(old, new).replace("\n", newline)


def test_the_short_form_stays_short_while_it_can(path):
    text = "models:\n  m: org/a  # why\n"
    assert changed(path, text, "m", source="org/b") == "models:\n  m: org/b  # why\n"
    assert changed(path, text, "m", dtype="int8") == (
        "models:\n  m:  # why\n    source: org/a\n    dtype: int8\n"
    )


def test_a_merged_value_is_overridden_where_the_entry_lacks_it(path):
    text = "x-base: &base {task: t, trust: true}\nmodels:\n  m:\n    <<: *base\n    source: s\n"
    assert changed(path, text, "m", trust=False) == text + "    trust:\n"


def test_a_change_that_would_reach_another_entry_is_refused(path):
    text = "models:\n  a: &a\n    source: s\n  b: *a\n"
    with pytest.raises(ZooError, match="anchor") as caught:
        changed(path, text, "a", task="t")
    assert "a: {source: s, task: t}" in caught.value.hint
    assert path.read_text() == text
    assert yaml.safe_load(changed(path, text, "b", task="t"))["models"] == {
        "a": {"source": "s"},
        "b": {"source": "s", "task": "t"},
    }


@pytest.mark.parametrize(
    ("head", "indent"),
    [("models:\n  b:\n", 6), ("models:\n    b:\n", 6), ("  models:\n    b:\n", 6)],
)
def test_uneven_indentation_is_followed(path, head, indent):
    text = f"{head}{' ' * indent}source: s\n"
    assert changed(path, text, "b", task="t") == f"{text}{' ' * indent}task: t\n"
    assert changed(path, text, "b", source="u") == text.replace(": s", ": u")
    save_entry(path, NEW)
    assert path.read_text().startswith(text.replace(": s", ": u"))
    assert read_manifest(path)["new"] == NEW


@pytest.mark.parametrize(
    ("head", "alias"),
    [
        ("models:\n  a: &c {source: s}\n", "*c"),
        ("common: &c {source: s}\nmodels:\n", "*c"),
        ("x-dims: &c {n: 1}\nmodels:\n", "{source: s, dims: *c}"),
    ],
)
def test_what_an_alias_names_stays_as_it_is(path, head, alias):
    assert changed(path, f"{head}  b: {alias}\n", "b", dims={"n": 2}).startswith(head)
    assert read_manifest(path)["b"].dims == {"n": 2}


def test_a_broken_file_is_left_alone(path):
    path.write_text("models:\n  a:\n    sorce: x\n")
    with pytest.raises(ZooError, match="line 3"):
        save_entry(path, NEW)
    assert path.read_text() == "models:\n  a:\n    sorce: x\n"


def test_the_link_and_the_mode_are_kept(path, tmp_path):
    real = tmp_path / "real.yaml"
    real.write_text("models:\n")
    real.chmod(0o640)
    path.symlink_to(real)
    save_entry(path, NEW)
    assert path.is_symlink()
    assert stat.S_IMODE(real.stat().st_mode) == 0o640
    assert read_manifest(real) == {"new": NEW}
    assert sorted(tmp_path.iterdir()) == [real, path]


def test_saves_at_the_same_time_lose_nothing(path):
    entries = {f"m{n}": Entry(name=f"m{n}", source="s") for n in range(12)}
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda entry: save_entry(path, entry), entries.values()))
    assert read_manifest(path) == entries


awkward = st.sampled_from(
    [
        "no",
        "null",
        "0123456",
        "1e5",
        "12:30",
        "2024-01-01",
        "a: b",
        "a #b",
        "*a",
        "<<",
        "C:\\m",
        "=",
    ]
) | st.text("aé1 :#,[]{}'\"-.\\&", min_size=1, max_size=6).map(str.strip).filter(bool)


@settings(max_examples=60)
@given(awkward)
def test_any_yaml_reader_gets_the_text_back(tmp_path_factory, text):
    path = tmp_path_factory.mktemp("saved") / "zoo.yaml"
    save_entry(path, Entry(name=text, source=text, revision=text, dims={text: 1}))
    assert yaml.safe_load(path.read_bytes())["models"] == {
        text: {"source": text, "revision": text, "dims": {text: 1}}
    }


plugins = st.lists(st.sampled_from(["first", "second", "a", "x:a=1,b=2"]), max_size=4).map(tuple)
entries = st.builds(
    Entry,
    name=st.sampled_from(["bert", "short", "new"]),
    source=awkward,
    description=st.none() | st.just("two\nlines"),
    revision=st.none() | awkward,
    dims=st.dictionaries(st.sampled_from(["batch", "sequence", "n"]), st.integers(1, 2)),
    inputs=st.sampled_from([(), (TensorInfo("x", "float32", ("batch", 3, None)),)]),
    passes=plugins,
    backends=plugins,
    trust=st.booleans(),
    expect=st.sampled_from([(), (Expectation(inputs={"x": [[1]]}, output="y", values=[1e-5]),)]),
)
BRACKETED = "models: {bert: {task: t, source: s, dims: {n: 1}, # one\n  trust: yes}, short: s}"


@settings(max_examples=60)
@given(st.sampled_from([COMMENTED, BRACKETED]), st.lists(entries, min_size=1, max_size=3))
def test_any_run_of_saves_keeps_the_comments_and_the_other_entries(tmp_path_factory, text, saved):
    path = tmp_path_factory.mktemp("saved") / "zoo.yaml"
    path.write_bytes(text.encode())
    expected = read_manifest(path) | {entry.name: entry for entry in saved}
    for entry in saved:
        save_entry(path, entry)
    assert read_manifest(path) == expected
    comments = [line[line.index("#") :] for line in text.splitlines() if "#" in line]
    lost = [comment for comment in comments if comment.encode() not in path.read_bytes()]
    assert lost in ([], ["# no comment"])
