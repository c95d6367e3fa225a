"""What transformers answers about pictures and text together."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import transformers

from zoo.plugin import Item
from zoo_importers._transformers.answers.generation import Writing
from zoo_importers._transformers.answers.media import Seeing
from zoo_importers._transformers.answers.original import NoAnswer, Settings, classes

_SIGLIP_PADDING = {"padding": "max_length", "max_length": 64}


class Chat(Writing, Seeing):
    @cached_property
    def joint_processor(self) -> Any:
        # SmolVLM's own is that of Idefics3 with films added, for which it needs torchvision.
        has_tiles = self.model.config.model_type in ("idefics3", "smolvlm")
        kind = transformers.Idefics3Processor if has_tiles else transformers.LlavaProcessor
        settings, _ = kind.get_processor_dict(self.folder, local_files_only=True)
        return kind.from_args_and_dict([self.processor, self.tokenizer], settings)

    @property
    def is_dated(self) -> bool:
        return "strftime_now" in str(self.joint_processor.chat_template)

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        processor = self.joint_processor
        if item.messages:
            raise NoAnswer("zoo puts the pictures into the messages")
        pictures = [self.picture(Item(images=(each,))) for each in item.images]
        if not processor.chat_template:
            text, token = item.texts[0], processor.image_token
            text = text if token in text else f"{token}\n" * len(pictures) + text
            return dict(processor(images=pictures or None, text=text, return_tensors="pt"))
        parts = [{"type": "image", "image": picture} for picture in pictures]
        message = {"role": "user", "content": [*parts, {"type": "text", "text": item.texts[0]}]}
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        return dict(processor.apply_chat_template([message], add_generation_prompt=True, **options))


class Matching(Seeing):
    """The pipeline's scores for labels, and without any the vector of a picture or a text."""

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        padding = _SIGLIP_PADDING if "siglip" in self.model.config.model_type else {}
        return dict(self.tokenizer(item.texts[0], truncation=True, return_tensors="pt", **padding))

    def _answer(self, item: Item, settings: Settings) -> Any:
        if item.texts:
            features = self.model.get_text_features(**self._inputs(item, settings))
        elif labels := settings.get("labels"):
            processors = {"image_processor": self.processor, "tokenizer": self.tokenizer}
            pipe = self.pipeline("ZeroShotImageClassificationPipeline", **processors)
            return classes(pipe(self.picture(item), candidate_labels=labels))
        else:
            pixels = self.processor(images=self.picture(item), return_tensors="pt")
            features = self.model.get_image_features(**pixels)
        return getattr(features, "pooler_output", features)[0].tolist()
