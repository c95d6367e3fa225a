import json
from importlib.util import find_spec
from pathlib import Path

import pytest

from zoo import Zoo, ZooError


@pytest.mark.skipif(bool(find_spec("timm")), reason="timm is installed")
def test_the_error_says_what_to_install():
    Path("saved").mkdir()
    Path("saved/config.json").write_text(json.dumps({"architecture": "vgg", "pretrained_cfg": {}}))
    Path("saved/model.safetensors").write_bytes(b"unread")
    with pytest.raises(ZooError, match=r"this timm model needs .*timm") as refusal:
        Zoo().import_model("./saved")
    assert refusal.value.hint.startswith("pip install timm")
