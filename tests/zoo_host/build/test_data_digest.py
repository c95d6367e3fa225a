import json

import pytest

from zoo._build.job import data_digest

PICTURED = {"role": "user", "content": [{"type": "image", "path": "cat.png"}]}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("items.csv", "image\ncat.png\nmissing.png\n"),
        ("items.jsonl", json.dumps({"image": "cat.png"})),
        ("items.jsonl", json.dumps({"messages": [PICTURED]})),
    ],
)
def test_data_is_new_when_a_picture_that_it_names_has_changed(tmp_path, name, content):
    (data := tmp_path / name).write_text(content)
    (tmp_path / "cat.png").write_bytes(b"one picture")
    before = data_digest(data)
    (tmp_path / "dog.png").write_bytes(b"not named")
    assert data_digest(data) == before
    (tmp_path / "cat.png").write_bytes(b"another picture")
    assert data_digest(data) != before
