from importlib.util import find_spec

import pytest

from zoo_importers.transformers.timm_backbone import without_timm

BACKBONE = "model.backbone.conv_encoder.model"
pytestmark = pytest.mark.skipif(bool(find_spec("timm")), reason="timm runs its own backbones")


def test_timms_weights_get_the_names_that_transformers_resnet_has():
    transformers = pytest.importorskip("transformers")
    names = {
        "bn1.running_var": "embedder.embedder.normalization.running_var",
        "layer2.1.conv2.weight": "encoder.stages.1.layers.1.layer.1.convolution.weight",
        "layer4.0.downsample.0.weight": "encoder.stages.3.layers.0.shortcut.convolution.weight",
        "layer4.0.downsample.1.bias": "encoder.stages.3.layers.0.shortcut.normalization.bias",
    }
    state = {f"{BACKBONE}.{old}": new for old, new in names.items()}
    document, renamed = without_timm({"backbone": "resnet18"}, state)
    assert renamed == {f"{BACKBONE}.{new}": new for new in names.values()}
    resnet = transformers.ResNetModel(transformers.ResNetConfig(**document["backbone_config"]))
    assert set(names.values()) <= resnet.state_dict().keys()
    # ResNet-18 has 11,689,512 parameters, with a classifier for 1000 classes.
    assert resnet.num_parameters() == 11_689_512 - 513 * 1000


def test_a_dilated_backbone_is_left_to_timm():
    document, state = {"backbone": "resnet50", "dilation": True}, {f"{BACKBONE}.conv1.weight": 0}
    assert without_timm(document, state) == (document, state)
