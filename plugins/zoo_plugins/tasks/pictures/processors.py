"""transformers' image processors: their defaults, and the models that imply each."""

from typing import Any

_HALVES = {"image_mean": 0.5, "image_std": 0.5}
_IMAGENET = {"image_mean": (0.485, 0.456, 0.406), "image_std": (0.229, 0.224, 0.225)}
_OPENAI = {
    "image_mean": (0.48145466, 0.4578275, 0.40821073),
    "image_std": (0.26862954, 0.26130258, 0.27577711),
}
_BICUBIC = {"resample": 3}
_DETR = {
    **_IMAGENET,
    "size": {"shortest_edge": 800, "longest_edge": 1333},
    "default_to_square": False,
    "max_size": 1333,
    "do_pad": True,
}


def _square(side: int) -> dict[str, Any]:
    return {"size": side}


def _shortest(side: int) -> dict[str, Any]:
    return {"size": side, "default_to_square": False}


def _cropped(side: int) -> dict[str, Any]:
    return {"do_center_crop": True, "crop_size": side}


_CLIP = _OPENAI | _BICUBIC | _shortest(224) | _cropped(224)
_MASKFORMER = _DETR | {"size_divisor": 32}
_MOBILENET = _HALVES | _shortest(256) | _cropped(224)

PLAIN = "Base"
"""For a file that names no processor: it does what its keys say, and nothing more."""
TIMM = "TimmWrapper"

DEFAULTS: dict[str, dict[str, Any]] = {
    PLAIN: {"do_flip_channel_order": False},
    TIMM: {"do_center_crop": True, "crop_mode": "center"},
    "Beit": _HALVES | _BICUBIC | _square(224) | {"crop_size": 224},
    "Bit": _CLIP,
    "Blip": _OPENAI | _BICUBIC | _square(384),
    "ChineseCLIP": _CLIP,
    "CLIP": _CLIP,
    "ConditionalDetr": _DETR,
    "ConvNext": _HALVES | _BICUBIC | _shortest(384) | {"crop_pct": 224 / 256},
    "DeformableDetr": _DETR,
    "DeiT": _HALVES | _BICUBIC | _square(256) | _cropped(224),
    "Detr": _DETR,
    "DINOv3ViT": _IMAGENET | _square(224),
    "DPT": _HALVES
    | _BICUBIC
    | _square(384)
    | {"keep_aspect_ratio": False, "ensure_multiple_of": 1, "size_divisor": 1},
    "EfficientNet": _HALVES
    | _BICUBIC
    | _square(346)
    | {"crop_size": 289, "rescale_offset": False, "include_top": True},
    "GLPN": {"do_normalize": False, "size_divisor": 32},
    "Levit": _IMAGENET | _BICUBIC | _shortest(224) | _cropped(224),
    "Mask2Former": _MASKFORMER,
    "MaskFormer": _MASKFORMER,
    "Llava": _CLIP,
    "MobileNetV1": _MOBILENET,
    "MobileNetV2": _MOBILENET,
    "MobileViT": _BICUBIC | _shortest(224) | _cropped(256) | {"do_flip_channel_order": True},
    "Perceiver": _IMAGENET | _BICUBIC | _square(224) | _cropped(256),
    "PoolFormer": _IMAGENET | _BICUBIC | _shortest(224) | _cropped(224) | {"crop_pct": 0.9},
    "Pvt": _IMAGENET | _BICUBIC | _square(224),
    "RfDetr": _DETR,
    "RTDetr": _IMAGENET | _shortest(640) | {"size": (640, 640), "do_normalize": False},
    "Segformer": _IMAGENET | _square(512),
    "Siglip": _HALVES | _BICUBIC | _shortest(224) | {"size": (224, 224)},
    "TextNet": _IMAGENET | _shortest(640) | {"crop_size": 224, "size_divisor": 32},
    "ViT": _HALVES | _square(224),
    "Yolos": _DETR,
}
"""What differs from the defaults of `PictureSettings`."""

OWN_KEYS = frozenset(
    {
        "crop_mode",
        "crop_pct",
        "do_flip_channel_order",
        "ensure_multiple_of",
        "include_top",
        "keep_aspect_ratio",
        "max_size",
        "rescale_offset",
        "size_divisor",
    }
)
"""Only a processor that has a default for one of these follows it."""

_DETECTORS = ("ConditionalDetr", "DeformableDetr", "Detr", "RfDetr", "RTDetr", "Yolos")
_NEVER_PAD = ("Beit", "ConvNext", "EfficientNet", "MobileNetV2", "Perceiver", "TextNet")

PASSED_OVER: dict[str, tuple[str, ...]] = {
    **dict.fromkeys((*_DETECTORS, "Mask2Former", "MaskFormer"), ("do_center_crop",)),
    **dict.fromkeys(_NEVER_PAD, ("do_pad",)),
    "DPT": ("do_center_crop", "pad_size"),
    "GLPN": ("do_center_crop", "do_pad", "size"),
    "MobileViT": ("do_pad", "image_mean", "image_std"),
    "Segformer": ("do_pad", "do_center_crop"),
}
"""Common keys that a processor does not act on, whatever its file says."""

_MODEL_TYPES = {
    "Beit": "beit data2vec-vision",
    "Bit": "bit dinov2 dinov2_with_registers focalnet hiera pixio",
    "Blip": "blip blip-2",
    "ChineseCLIP": "chinese_clip",
    "CLIP": "aimv2 aimv2_vision_model altclip clip clip_vision_model git groupvit metaclip_2 mlcd",
    "ConditionalDetr": "conditional_detr dab-detr",
    "ConvNext": "convnext convnextv2 cvt regnet resnet",
    "DeformableDetr": "deformable_detr lw_detr",
    "DeiT": "deit",
    "Detr": "detr table-transformer",
    "DINOv3ViT": "dinov3_convnext dinov3_vit",
    "DPT": "depth_anything dpt",
    "EfficientNet": "align efficientnet",
    "GLPN": "glpn",
    "Levit": "levit",
    "Mask2Former": "mask2former",
    "MaskFormer": "maskformer",
    "Llava": "llava",
    "MobileNetV1": "mobilenet_v1",
    "MobileNetV2": "mobilenet_v2",
    "MobileViT": "mobilevit mobilevitv2",
    "Perceiver": "perceiver",
    "PoolFormer": "poolformer",
    "Pvt": "pvt pvt_v2",
    "RfDetr": "rf_detr",
    "RTDetr": "d_fine deimv2 rt_detr rt_detr_v2",
    "Segformer": "segformer upernet",
    "Siglip": "siglip siglip_vision_model",
    "TextNet": "textnet",
    "ViT": "dinat ijepa swiftformer swin swinv2 trocr vit vit_mae vit_msn",
    "Yolos": "yolos",
}

BY_MODEL_TYPE = {kind: name for name, kinds in _MODEL_TYPES.items() for kind in kinds.split()}
