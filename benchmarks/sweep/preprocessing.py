"""The tokenizer or image processor that a real checkpoint of the type would have beside it."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers.models.auto.image_processing_auto import IMAGE_PROCESSOR_MAPPING_NAMES
from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES

from .samples import special_tokens, vocabulary_size

# As the published checkpoints have them, but smaller.
_SETTINGS: dict[str, dict[str, Any]] = {
    **{
        kind: {"size": {"shortest_edge": 128, "longest_edge": 213}}
        for kind in ("detr", "mask2former", "maskformer")
    },
    **{kind: {} for kind in ("glpn", "mobilenet_v2", "mobilevit", "mobilevitv2")},
    "depth_anything": {"size": 224, "keep_aspect_ratio": True, "ensure_multiple_of": 14},
    "zoedepth": {"ensure_multiple_of": 32},
}


def save_tokenizer(config: Any, folder: Path) -> list[str]:
    """A tokenizer of made-up words. Gives the names of the inputs that it makes."""
    words = {f"w{index}": index for index in range(vocabulary_size(config))}
    special = {f"{role}_token": f"w{index}" for role, index in special_tokens(config).items()}
    first, last = special["bos_token"], special["eos_token"]
    tokenizer = Tokenizer(models.WordLevel(words, unk_token=special["unk_token"]))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{first} $A {last}",
        pair=f"{first} $A {last} $B:1 {last}:1",
        special_tokens=[(word, words[word]) for word in {first, last}],
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    names = _input_names(config)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "model_input_names": names}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | special))
    return names


def _input_names(config: Any) -> list[str]:
    own = getattr(transformers, TOKENIZER_MAPPING_NAMES.get(config.model_type) or "", None)
    # A tokenizer whose library is missing is a placeholder, which raises on any attribute.
    declared = [vars(base).get("model_input_names") for base in getattr(own, "__mro__", ())]
    names = next((names for names in declared if isinstance(names, list)), ["attention_mask"])
    has_segments = "token_type_ids" in names and getattr(config, "type_vocab_size", 0) > 1
    has_mask = "attention_mask" in names
    return ["input_ids", *["token_type_ids"] * has_segments, *["attention_mask"] * has_mask]


def save_image_processor(config: Any, folder: Path, task: str) -> dict[str, Any]:
    """The type's own processor, at the config's size. Gives what it makes of four pictures."""
    name = IMAGE_PROCESSOR_MAPPING_NAMES.get(config.model_type, {}).get("pil")
    processor = getattr(transformers, name or "ViTImageProcessorPil")()
    random = np.random.default_rng(0)
    if hasattr(processor, "clusters"):  # ImageGPT's palette, for a picture of one token a pixel.
        palette = random.uniform(-1, 1, (config.vocab_size - 1, 3))
        processor = type(processor)(clusters=palette, size={"height": 8, "width": 8})
    side = getattr(getattr(config, "vision_config", config), "image_size", 224)
    side = side if isinstance(side, int) else side[0]
    pictures = [
        Image.fromarray(random.integers(0, 256, (cells, cells, 3), np.uint8)).resize((300, 300))
        for cells in (2, 7, 40, 300)
    ]
    pixels = processor(pictures, return_tensors="np").get("pixel_values")
    size = {"height": side, "width": side}
    if task != "image-classification":  # The processor also makes the answer, so it has to stay.
        if name is None:
            raise ValueError("its processor needs torchvision")
        processor = type(processor)(**_SETTINGS.get(config.model_type, {"size": size}))
    elif pixels is not None and pixels.ndim == 4 and pixels.shape[2:] != (side, side):
        processor = transformers.ViTImageProcessorPil(size=size)
    processor.save_pretrained(folder)
    return dict(processor(pictures, return_tensors="np"))
