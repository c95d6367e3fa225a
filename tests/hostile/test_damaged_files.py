"""Each reader takes a damaged file or refuses it with a `ZooError`: no other error, and no hang."""

import random
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.capped import capped
from support.damage import damage
from support.readers import READERS
from zoo import ZooError
from zoo._base.errors import BUG_HINT


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_is_read_or_refused(tmp_path, monkeypatch, name):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    reader, folder = READERS[name], tmp_path / "source"
    folder.mkdir()
    reader.write(folder)
    reader.read(folder)
    sound = {path: path.read_bytes() for path in folder.rglob(reader.files) if path.is_file()}
    refusals = []

    @settings(max_examples=20)
    @given(st.sampled_from(sorted(sound)), st.integers(0, 2**32))
    def read_damaged(path, seed):
        damage(path, random.Random(seed))
        try:
            with capped():
                reader.read(folder)
        except ZooError as error:
            refusals.append(error)
            assert error.hint != BUG_HINT
            assert not error.message.startswith("the pass"), "a repair took the blame"
        finally:
            path.write_bytes(sound[path])

    read_damaged()
    # These only recognise a file, or read it as far as it goes.
    assert refusals or name in ("torchscript", "state dict for torchscript", "wav")
