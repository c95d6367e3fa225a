"""Models of pictures and text: their processors, and a second opinion on their several graphs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from PIL import Image

from .preprocessing import save_image_processor, save_tokenizer
from .results import Recheck, StoredGraph
from .samples import Arrays, Texts, tensors
from .subjects import CHAT

_TOLERANCE = 1e-3
_PICTURE_TOKENS = ["<image>", "<fake_token_around_image>", "<end_of_utterance>", "<global-img>"]
_STEPS = 3


def save_processor(config: Any, folder: Path, task: str) -> None:
    """It adds a chat model's tokens for pictures to `config`."""
    save_tokenizer(config, folder)
    if task != CHAT:
        save_image_processor(config, folder, "image-classification")
        return
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"additional_special_tokens": _PICTURE_TOKENS})
    config.text_config.vocab_size = len(tokenizer)
    config.image_token_id = tokenizer.convert_tokens_to_ids(_PICTURE_TOKENS[0])
    _chat_processor(config, tokenizer).save_pretrained(folder)


def _chat_processor(config: Any, tokenizer: Any) -> Any:
    side, patch = config.vision_config.image_size, config.vision_config.patch_size
    if shuffle := getattr(config, "scale_factor", None):
        sizes = {"size": {"longest_edge": 2 * side}, "max_image_size": {"longest_edge": side}}
        tiles = transformers.Idefics3ImageProcessorPil(**sizes)
        return transformers.Idefics3Processor(tiles, tokenizer, (side // patch // shuffle) ** 2)
    whole = transformers.CLIPImageProcessorPil(size={"shortest_edge": side}, crop_size=side)
    return transformers.LlavaProcessor(
        whole, tokenizer, patch, "default", num_additional_image_tokens=1
    )


def recheck_towers(model: Any, task: str, folder: Path, graph: StoredGraph) -> Recheck:
    stored = Path(graph.path).parent
    with torch.no_grad():
        pairs = (_chatted if task == CHAT else _matched)(model, folder, stored)
    error = max(np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs)
    is_near = error <= _TOLERANCE
    return Recheck(len(pairs), None if is_near else f"off by {error:.2g} of the largest logit")


def _run(stored: Path, graph: str, inputs: Arrays) -> list[Any]:
    """A past that is not given is empty."""
    path = str(stored / f"{graph}.onnx")
    session, feed = onnxruntime.InferenceSession(path, onnxruntime.SessionOptions()), {}
    for info in session.get_inputs():
        if info.name not in inputs:
            feed[info.name] = np.zeros((1, info.shape[1], 0, info.shape[3]), np.float32)
        else:
            value = np.asarray(inputs[info.name])
            feed[info.name] = value.astype(bool) if "bool" in info.type else value
    return list(session.run(None, feed))


def _matched(model: Any, folder: Path, stored: Path) -> list[tuple[Any, Any]]:
    """Three pictures against five texts of unequal lengths."""
    random = np.random.default_rng(2024)
    side = model.config.vision_config.image_size
    names = json.loads((folder / "tokenizer_config.json").read_text())["model_input_names"]
    drawn = Texts(model.config, random).draw(5, 17, "right")
    inputs = {name: drawn[name] for name in names if name != "token_type_ids"}
    inputs["pixel_values"] = random.normal(size=(3, 3, side, side)).astype(np.float32)
    vectors = (_run(stored, graph, inputs)[0] for graph in ("vision_model", "text_model"))
    pictures, texts = (each / np.linalg.norm(each, axis=1, keepdims=True) for each in vectors)
    numbers = json.loads((stored / "assets/logits_config.json").read_text())
    ours = pictures @ texts.T * numbers["scale"] + numbers["bias"]
    return [(ours, model(**tensors(inputs)).logits_per_image.numpy())]


def _chatted(model: Any, folder: Path, stored: Path) -> list[tuple[Any, Any]]:
    """A prompt with two pictures, whose last tokens are read one by one."""
    random = np.random.default_rng(2024)
    shapes = ((90, 200, 3), (310, 300, 3))
    pictures = [Image.fromarray(random.integers(0, 256, shape, np.uint8)) for shape in shapes]
    processor = _chat_processor(model.config, transformers.AutoTokenizer.from_pretrained(folder))
    text = "w9 <image> w10 <image> w11 w12 w13 w14"
    inputs = dict(processor(images=pictures, text=text, return_tensors="pt"))
    theirs, ids = model(**inputs).logits.numpy(), inputs["input_ids"].numpy()
    (embeds,), (features,) = (_run(stored, g, inputs) for g in ("embed_tokens", "vision_encoder"))
    embeds[ids == model.config.image_token_id] = features.reshape(-1, features.shape[-1])
    pairs, past, start = [], {}, 0
    for end in range(ids.shape[1] - _STEPS, ids.shape[1] + 1):
        step = {"inputs_embeds": embeds[:, start:end], "position_ids": np.arange(start, end)[None]}
        step["attention_mask"] = np.ones((1, end), np.int64)
        ours, *present = _run(stored, "decoder_model_merged", step | past)
        pairs.append((ours, theirs[:, start:end]))
        kinds = ("key", "value")
        past = {f"past_key_values.{n // 2}.{kinds[n % 2]}": v for n, v in enumerate(present)}
        start = end
    return pairs
