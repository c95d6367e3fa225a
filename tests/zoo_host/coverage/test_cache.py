"""A cached result does not outlive the code that gave it."""

import pytest

from zoo._coverage.cache import code_stamp


@pytest.mark.parametrize(
    ("target", "edited", "noticed"),
    [
        ("engine.backend:B", "engine/backend.py", True),
        ("engine.backend:B", "engine/kernels/add.py", True),
        ("engine:B", "engine/backend.py", True),
        ("engine.backend:B", "single.py", False),
        ("single:B", "single.py", True),
        ("single:B", "engine/backend.py", False),
    ],
)
def test_an_edit_in_a_backends_package_is_noticed(tmp_path, monkeypatch, target, edited, noticed):
    (tmp_path / "engine/kernels").mkdir(parents=True)
    for name in ("engine/__init__", "engine/backend", "engine/kernels/add", "single"):
        (tmp_path / f"{name}.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    before = code_stamp(target)
    (tmp_path / edited).write_text("mended = True")
    assert (code_stamp(target) != before) == noticed
