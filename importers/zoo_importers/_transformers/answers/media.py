"""transformers' pipelines that score pictures and sound."""

import io
import json
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import transformers

from zoo.plugin import Item
from zoo_importers._transformers.answers.original import NoAnswer, Original, Settings, classes

_HEARD_WHOLE = 30
# Rounding moves a pixel or two, which is a large part of a smaller segment.
_LEAST_STEADY_AREA = 0.02


class Seeing(Original):
    @cached_property
    def processor(self) -> Any:
        # The other backend needs torchvision, and its pixels differ slightly from Pillow's.
        return self.loaded(transformers.AutoImageProcessor, backend="pil")

    def picture(self, item: Item) -> Any:
        from PIL import Image
        from transformers.image_utils import load_image

        given = item.images[0]
        picture = Image.open(_file(given)) if isinstance(given, Path | bytes) else given
        if picture.mode not in ("1", "L", "P", "RGB", "CMYK") or "transparency" in picture.info:
            raise NoAnswer("zoo keeps drawings on a clear ground, and scales 16 bits to 8")
        return load_image(picture)

    def on_picture(self, kind: str, item: Item) -> Any:
        return self.pipeline(kind, image_processor=self.processor)(self.picture(item))


class Hearing(Original):
    @cached_property
    def extractor(self) -> Any:
        extractor = self.loaded(transformers.AutoFeatureExtractor)
        extractor.dither = 0.0
        return extractor

    def sound(self, item: Item) -> Any:
        """The pipelines would have ffmpeg decode it."""
        import soundfile
        import soxr

        channels, rate = soundfile.read(_file(item.sounds[0]), dtype="float32", always_2d=True)
        if len(channels) > _HEARD_WHOLE * rate:
            raise NoAnswer("zoo hears long sound in windows")
        samples, wanted = channels.mean(axis=1), self.extractor.sampling_rate
        return samples if rate == wanted else soxr.resample(samples, rate, wanted)


def _file(medium: Path | bytes) -> Path | io.BytesIO:
    return io.BytesIO(medium) if isinstance(medium, bytes) else medium


def _require_usual_scores(folder: Path) -> None:
    settings = folder / "preprocessor_config.json"
    if settings.exists() and "function_to_apply" in json.loads(settings.read_bytes()):
        raise NoAnswer("only zoo reads function_to_apply there")


class PictureClasses(Seeing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        _require_usual_scores(self.folder)
        return classes(self.on_picture("ImageClassificationPipeline", item))


class PictureFeatures(Seeing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        return self.on_picture("ImageFeatureExtractionPipeline", item)[0]


class Objects(Seeing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        found = self.on_picture("ObjectDetectionPipeline", item)
        return [
            each | {"box": {corner: float(at) for corner, at in each["box"].items()}}
            for each in sorted(found, key=lambda each: -each["score"])
        ]


class Segments(Seeing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        return [_outline(each) for each in self.on_picture("ImageSegmentationPipeline", item)]


def _outline(segment: dict[str, Any]) -> dict[str, Any]:
    """A mask is too large for a lock, so its area and its centre stand for it."""
    outline = {key: segment[key] for key in ("label", "score") if segment[key] is not None}
    mask = np.asarray(segment["mask"]) > 0
    if mask.mean() >= _LEAST_STEADY_AREA:
        outline |= {"area": float(mask.mean()), "centre": np.argwhere(mask.T).mean(0).tolist()}
    return outline


class Depth(Seeing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        found = self.on_picture("DepthEstimationPipeline", item)
        return {"predicted_depth": found["predicted_depth"].tolist()}


class SoundClasses(Hearing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        _require_usual_scores(self.folder)
        pipe = self.pipeline("AudioClassificationPipeline", feature_extractor=self.extractor)
        return classes(pipe(self.sound(item), top_k=5))


class Transcription(Hearing):
    """By a model that scores each frame."""

    def _answer(self, item: Item, settings: Settings) -> Any:
        processors = {"feature_extractor": self.extractor, "tokenizer": self.tokenizer}
        pipe = self.pipeline("AutomaticSpeechRecognitionPipeline", **processors)
        with self.without_ties():
            return pipe(self.sound(item))["text"]


TASKS: dict[str, type[Original]] = {
    "image-classification": PictureClasses,
    "image-feature-extraction": PictureFeatures,
    "object-detection": Objects,
    "image-segmentation": Segments,
    "depth-estimation": Depth,
    "audio-classification": SoundClasses,
    "automatic-speech-recognition": Transcription,
}
