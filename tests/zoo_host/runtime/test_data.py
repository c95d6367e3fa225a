import io
import sys

import numpy as np
import pytest
from PIL import Image

from zoo import ZooError
from zoo._runtime.data import read_data, spooled

TEXTS = ["Good, très bon.", 'He said "no".', "東京"]
TABLE = 'id,text,label\n1,"Good, très bon.",a\n2,"He said ""no"".",b\n3,東京,a\n'
COLUMN = '"Good, très bon."\n"He said ""no""."\n東京\n'
FORMS = {
    "lines.txt": 'Good, très bon.\n\n \nHe said "no".\n東京',
    "UPPER.TXT": 'Good, très bon.\nHe said "no".\n東京\n',
    "keys.jsonl": '{"id": 1, "text": "Good, très bon."}\n\n{"Text": "He said \\"no\\"."}\n"東京"\n',
    "plain.csv": TABLE,
    "gaps.csv": TABLE.replace("\n2", "\n\n,,\n2") + ",,\n,,\n",
    "title.csv": "Reviews of May\n\n" + TABLE,
    "semicolons.csv": 'ID; Text \n1;Good, très bon.\n2;"He said ""no""."\n3;東京\n',
    "declared.csv": 'sep=;\nid;review\n1;Good, très bon.\n2;"He said ""no""."\n3;東京\n',
    "spaced.csv": 'id, text\n1, "Good, très bon."\n2, "He said ""no""."\n3, 東京\n',
    "other-name.csv": TABLE.replace("text", "sentence"),
    "column.csv": "review\n" + COLUMN,
    "no-header.csv": COLUMN,
    "unquoted.csv": 'text\nGood, très bon.\nHe said "no".\n東京\n',
    "unquoted.tsv": 'text\tlabel\nGood, très bon.\ta\nHe said "no".\tb\n東京\ta\n',
}


def saved(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(source):
    return [d.fault.message if d.fault else d.arguments["text"] for d in read_data(source)]


@pytest.mark.parametrize("name", FORMS)
def test_every_way_to_save_the_same_texts_gives_them(tmp_path, name):
    for encoding, ending in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]:
        content = FORMS[name].replace("\n", ending).encode(encoding)
        assert read(saved(tmp_path / name, content)) == TEXTS, encoding


def test_a_row_is_named_by_the_line_on_which_it_starts(tmp_path):
    data = list(
        read_data(saved(tmp_path / "a.csv", 'id,text\r\n1,"two\r\nlines"\r\n\r\n2,one\r\n'))
    )
    assert [(d.place, d.arguments["text"]) for d in data] == [
        ("a.csv, line 2", "two\nlines"),
        ("a.csv, line 5", "one"),
    ]


@pytest.mark.parametrize(
    ("name", "content", "fault"),
    [
        ("a.txt", b"one\ncaf\xe9\ntwo\n", "line 2: it is not UTF-8 at character 4"),
        ("a.jsonl", '"one"\n{"text": "cut\n"two"\n', "line 2: it is no JSON"),
        ("a.jsonl", '"one"\n{"txet": "a"}\n"two"\n', "line 2: it has only txet"),
        ("a.csv", 'id,text\n1,one\n2,"open\n3,two\n', "line 3: a quote in it is not closed"),
        ("a.csv", "id,text\n1,one\n2,a, b\n3,two\n", "line 3: it has 3 cells"),
        ("a.csv", "id,text\n1,one\n2,\n3,two\n", "line 3: its text is empty"),
    ],
)
def test_a_bad_item_keeps_its_place_and_spoils_no_other(tmp_path, name, content, fault):
    first, bad, last = read(saved(tmp_path / name, content))
    assert (first, last) == ("one", "two")
    assert bad.startswith(f"{name}, {fault}")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", "\n\n", "holds no items"),
        ("a.csv", "text\n", "holds no items"),
        ("a.csv", "question,answer\nWho?,Ada\n", "no column to read; it has question, answer"),
        ("a.csv", "text,Text\na,b\n", "two columns called text"),
        ("a.csv", "text\na\n".encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("a.jsonl", '[\n{"text": "a"}\n]\n', "not JSON Lines"),
        ("a.xlsx", "PK", "no form of data"),
        ("a.npz", "PK", "no usable .npz"),
    ],
)
def test_unusable_data_names_the_cause(tmp_path, name, content, cause):
    with pytest.raises(ZooError, match=cause):
        read(saved(tmp_path / name, content))


def test_paths_start_from_the_file(tmp_path):
    (datum,) = read_data(saved(tmp_path / "a.jsonl", '{"audio": "clips/a.wav", "labels": 3}'))
    assert datum.arguments == {"audio": tmp_path / "clips/a.wav"}
    assert not datum.extras


def test_a_folder_gives_its_pictures_and_sounds_by_name(tmp_path):
    (tmp_path / "c").mkdir()
    for name in ("b.JPG", "a.wav", "c/d.png", "._b.JPG", "Thumbs.db", "notes.txt"):
        (tmp_path / name).touch()
    assert [datum.arguments for datum in read_data(tmp_path)] == [
        {"audio": tmp_path / "a.wav"},
        {"image": tmp_path / "b.JPG"},
        {"image": tmp_path / "c/d.png"},
    ]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_gives_rows_with_their_axis(tmp_path, save):
    x = np.arange(6.0).reshape(3, 2)
    save(tmp_path / "a.npz", x=x, columns=np.asfortranarray(x), rate=np.array(8000))
    rows = [datum.inputs for datum in read_data(tmp_path / "a.npz")]
    assert [row["x"].tolist() for row in rows] == [[[0, 1]], [[2, 3]], [[4, 5]]]
    assert all((row["columns"] == row["x"]).all() and row["rate"] == 8000 for row in rows)
    save(tmp_path / "a.npz", x=x, y=x[:2])
    with pytest.raises(ZooError, match="x has 3, y has 2"):
        read(tmp_path / "a.npz")


def test_stdin_can_be_read_twice_once_it_is_spooled(monkeypatch):
    stdin = io.TextIOWrapper(io.BufferedReader(io.BytesIO("a\r\nb\r\n".encode("utf-16"))))
    monkeypatch.setattr(sys, "stdin", stdin)
    with spooled("-") as path:
        assert read(path) == read(path) == ["a", "b"]
    assert not path.exists()


def test_pictures_and_arrays_come_through_the_spool_unchanged():
    picture = Image.radial_gradient("L").convert("RGB").quantize(7)
    sound = np.linspace(-1, 1, 9, dtype=np.float32)
    with spooled(iter([picture, {"audio": (sound, 8000)}, {"image": object()}])) as path:
        first, second, third = read_data(path)
    assert first.arguments["image"].convert("RGB").tobytes() == picture.convert("RGB").tobytes()
    np.testing.assert_array_equal(second.arguments["audio"][0], sound, strict=True)
    assert third.fault.message.startswith("item 3: ")
