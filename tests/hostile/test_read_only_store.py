"""A store that cannot be written, not even by root."""

import ctypes
import os
import sys

import numpy as np
import pytest

from support.hostile import WIDTH, command, fill_store, finish
from support.importing import stored_files
from zoo import Zoo

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it drops a Linux capability")

PR_CAPBSET_DROP, CAP_DAC_OVERRIDE = 24, 1

# One process runs them all, since each start costs more than the work.
EACH_COMMAND = """
from zoo._cli.main import run
for line, code in [
    ("show net", 0),
    ("run net --inputs in.npz", 0),
    ("verify net", 0),
    ("coverage report net --backend onnxruntime", 0),
    ("export net -o out", 0),
    ("import net --locked", 0),
    ("import net --force", 3),
    ("remove net", 3),
]:
    assert run(line.split()) == code, line
"""


def obey_permissions():
    if os.getuid() == 0:
        assert ctypes.CDLL(None).prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE, 0, 0, 0) == 0


def test_all_that_only_reads_works_and_the_rest_says_why_not(own_store, tmp_path_factory):
    source = fill_store(own_store, tmp_path_factory)
    with open("zoo.yaml", "w") as manifest:  # noqa: PTH123
        manifest.write(f"models:\n  net: {source}\n")
    Zoo().lock()
    Zoo().import_model("net", locked=True)
    np.savez("in.npz", x=np.ones((1, WIDTH), np.float32))
    before, paths = stored_files(own_store), [own_store, *own_store.rglob("*")]
    try:
        for path in paths:
            path.chmod(path.stat().st_mode & ~0o222)
        said = finish(command("list", before=EACH_COMMAND, preexec_fn=obey_permissions))
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | 0o200)

    assert said.count("cannot write to the store") == 2
    assert stored_files(own_store) == before
