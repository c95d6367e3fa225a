"""Spaces, accents and the characters of patterns in every path, in the C locale."""

import os

import pytest

from support.hostile import command, factor_in, finish, write_net
from zoo import Zoo, ZooError

EACH_COMMAND = """
import sys
from zoo._cli.main import run
source, target = sys.argv[1:]
for arguments in (["import", source, "--save"], ["export", "modèle à moi", "-o", target]):
    assert run(arguments) == 0, arguments
sys.argv[1:] = ["list"]
"""


def test_a_model_goes_from_import_to_export(tmp_path):
    names = ("store", "project", "source", "export", "temp")
    home, project, source, target, temp = (tmp_path / f"{n} d'été [1] 模型" for n in names)
    project.mkdir()
    temp.mkdir()
    environment = os.environ | {"ZOO_HOME": str(home), "TMPDIR": str(temp), "LC_ALL": "C"}
    file = write_net(source / "modèle à moi.onnx", 2)

    said = finish(command(file, target, before=EACH_COMMAND, env=environment, cwd=project))

    assert "modèle" in said and "modèle à moi" in (project / "zoo.yaml").read_text("utf-8")
    assert (
        factor_in(Zoo(home=home).model(file).graphs[0].path)
        == factor_in(target / "model.onnx")
        == 2
    )


def test_a_name_in_another_encoding_is_explained():
    with pytest.raises(ZooError, match="is not text in this locale"):
        Zoo().import_model(os.fsdecode("./café.onnx".encode("latin-1")))
