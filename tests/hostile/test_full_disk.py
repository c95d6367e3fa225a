"""A disk without room, staged as a limit on the size of each file, or as the kernel's error."""

import errno
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from support.graphs import parse, save
from support.hostile import WIDTH, command, fill_store, finish, leftovers, stored_factor, write_net
from support.importing import stored_files
from zoo import Zoo, ZooError

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it sets a resource limit")

LIMIT = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))"


@pytest.fixture
def source(own_store, tmp_path_factory):
    return fill_store(own_store, tmp_path_factory)


def no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_weights_that_do_not_fit_leave_the_store_as_it_was(source, own_store):
    before = stored_files(own_store)
    said = finish(command("import", write_net(source, 3), before=LIMIT), expect=3)

    assert "space" in said
    assert stored_files(own_store) == before


def test_a_disk_that_is_found_full_only_on_flushing_publishes_nothing(
    source, own_store, monkeypatch
):
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(ZooError, match="No space left"):
        Zoo().import_model(write_net(source, 3), verify=False)

    assert stored_factor(own_store) == 2 and not leftovers(own_store)
    assert Zoo().remove("net").freed > 2**20


def test_cases_that_do_not_fit_are_no_reason_to_go_unverified(source, own_store):
    wide = "g (float[n, 40000] x) => (float[n, 40000] y) { y = Neg (x) }"
    save(parse(wide), source)
    said = finish(command("import", source, before=LIMIT), expect=3)

    assert "File too large" in said and stored_factor(own_store) == 2


def test_an_output_that_does_not_fit_leaves_the_earlier_one(source):
    np.savez("in.npz", x=np.ones((100, WIDTH), np.float32))
    Path("out.npz").write_bytes(b"earlier")
    run = command(
        "run", "net", "--inputs", "in.npz", "--output", "out.npz", "--force", before=LIMIT
    )

    assert "out.npz: File too large" in finish(run, expect=3)
    assert Path("out.npz").read_bytes() == b"earlier"
    assert {path.name for path in Path().iterdir()} == {"in.npz", "out.npz"}


def test_a_full_temporary_folder_is_named(source, monkeypatch):
    monkeypatch.setattr("tempfile.TemporaryFile", no_space)
    with pytest.raises(ZooError, match=r"temporary folder.*No space left") as caught:
        Zoo().import_model(source, force=True)
    assert "TMPDIR" in caught.value.hint
