"""What a model's image processor does to a picture, from its old or new spelling."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from zoo.plugin import Model
from zoo_plugins.tasks import media
from zoo_plugins.tasks.pictures import processors
from zoo_plugins.tasks.stored_model import model_config

Side = Annotated[int, Meta(ge=1, le=2**15)]
Positive = Annotated[float, Meta(gt=0)]

_HARMLESS = (
    *("data_format", "default_to_square", "disable_grouping", "do_convert_rgb", "max_size"),
    *("image_seq_length", "input_data_format", "num_channels", "pad_and_return_pixel_mask"),
    # These concern the annotations for training.
    *("do_convert_annotations", "do_reduce_labels", "format", "ignore_index", "reduce_labels"),
    *("num_labels", "return_segmentation_masks"),
    "size_divisibility",  # transformers no longer reads it.
)
_FILTERS = {"nearest": 0, "lanczos": 1, "bilinear": 2, "bicubic": 3, "box": 4, "hamming": 5}
_SIZE_FORMS = (
    {"height", "width"},
    {"shortest_edge"},
    {"shortest_edge", "longest_edge"},
    {"max_height", "max_width"},
)


class Size(Struct, frozen=True, forbid_unknown_fields=True):
    height: Side | None = None
    width: Side | None = None
    shortest_edge: Side | None = None
    longest_edge: Side | None = None
    max_height: Side | None = None
    max_width: Side | None = None

    def __post_init__(self) -> None:
        given = {name for name in self.__struct_fields__ if getattr(self, name)}
        if given not in _SIZE_FORMS:
            raise ValueError(f"no size is made of {' and '.join(sorted(given)) or 'nothing'}")


class Frame(Struct, frozen=True, forbid_unknown_fields=True):
    height: Side
    width: Side


class PictureSettings(Struct, frozen=True, kw_only=True):
    """The keys of preprocessor_config.json, in the order of the steps."""

    processor: str
    do_resize: bool = True
    size: Size | None = None
    resample: Literal[0, 1, 2, 3, 4, 5] = 2
    crop_pct: Annotated[float, Meta(ge=0.01, le=100)] | None = None
    crop_mode: Literal["center", "squash", "border"] = "squash"
    """timm's: the picture covers `size`, is stretched to it, or lies within it."""
    keep_aspect_ratio: bool = False
    ensure_multiple_of: Side = 1
    size_divisor: Annotated[int, Meta(ge=0, le=2**15)] = 1
    do_center_crop: bool = False
    crop_size: Frame | None = None
    do_flip_channel_order: bool = False
    do_rescale: bool = True
    rescale_factor: Positive = 1 / 255
    rescale_offset: bool = False
    do_normalize: bool = True
    image_mean: float | tuple[float, ...] = 0.0
    image_std: Positive | tuple[Positive, ...] = 1.0
    include_top: bool = False
    do_pad: bool = False
    pad_size: Frame | None = None

    def __post_init__(self) -> None:
        if self.do_center_crop and self.crop_size is None:
            raise ValueError("do_center_crop needs a crop_size")


def picture_settings(model: Model) -> PictureSettings:
    stored = media.stored_settings(model, "image_processor", "feature_extractor")
    if stored is None or "data_config" in stored:
        recipe = stored["data_config"] if stored else model_config(model).get("pretrained_cfg")
        name, stored = processors.TIMM, _from_timm(model, recipe)
    else:
        name = (
            media.processor_name(model, stored, processors.DEFAULTS, processors.BY_MODEL_TYPE)
            or processors.PLAIN
        )
    if name == processors.PLAIN:
        for key in sorted(processors.OWN_KEYS - processors.DEFAULTS[name].keys()):
            if stored.get(key):
                raise media.bad_settings(model, f"{key} needs an image_processor_type")
    settings = _in_new_spelling(_with_defaults(stored, name)) | {"processor": name}
    return media.parsed(model, settings, PictureSettings, _HARMLESS)


def _with_defaults(stored: Mapping[str, Any], name: str) -> dict[str, Any]:
    defaults = processors.DEFAULTS[name]
    settings = dict(defaults)
    if name == processors.PLAIN:
        settings["do_center_crop"] = bool(stored.get("crop_size"))
    if "pad_and_return_pixel_mask" in stored:
        settings["do_pad"] = stored["pad_and_return_pixel_mask"]
    for key, value in stored.items():
        if value is not None:
            settings[key] = value
        elif key.startswith("do_"):  # A null switch is off, whatever its default.
            settings[key] = False
    for key in (*processors.PASSED_OVER.get(name, ()), *processors.OWN_KEYS - defaults.keys()):
        settings.pop(key, None)
    return settings


def _in_new_spelling(settings: dict[str, Any]) -> dict[str, Any]:
    size = settings.get("size")
    if isinstance(size, int) and settings.get("default_to_square") is False:
        settings["size"] = {"shortest_edge": size, "longest_edge": settings.get("max_size")}
    for key in ("size", "crop_size", "pad_size"):
        value = settings.get(key)
        if isinstance(value, int):
            value = (value, value)
        if isinstance(value, list | tuple) and len(value) == 2:
            value = {"height": value[0], "width": value[1]}
        if isinstance(value, dict):
            settings[key] = {name: side for name, side in value.items() if side is not None}
    if isinstance(resample := settings.get("resample"), str):
        settings["resample"] = _FILTERS.get(resample.lower(), resample)
    return settings


def _from_timm(model: Model, recipe: Any) -> dict[str, Any]:
    if not isinstance(recipe, dict):
        example = '{"size": 224, "image_mean": 0.5, "image_std": 0.5}'
        raise media.no_settings(model, "a picture", example)
    try:
        _, height, width = recipe["input_size"]
        scaled = [int(side / (recipe.get("crop_pct") or 0.875)) for side in (height, width)]
        mean, std = recipe["mean"], recipe["std"]
    except (KeyError, TypeError, ValueError) as error:
        raise media.bad_settings(model, f"pretrained_cfg is damaged: {error}") from error
    return {
        "size": scaled,
        "crop_mode": recipe.get("crop_mode") or "center",
        "resample": recipe.get("interpolation") or "bicubic",
        "crop_size": [height, width],
        "image_mean": mean,
        "image_std": std,
    }
