"""What transformers' `generate` writes."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
import transformers

from zoo.plugin import Item
from zoo_importers._transformers.answers.media import Hearing, Seeing
from zoo_importers._transformers.answers.original import NoAnswer, Original, Settings, require_clear

# Sums of log-probabilities that are nearer than this share of their size may change places.
_TIED_BEAMS = 1e-5


class _Writing(Original):
    @cached_property
    def generation_config(self) -> Any:
        """As `from_pretrained` finds it."""
        read = transformers.GenerationConfig.from_pretrained
        if (self.folder / "generation_config.json").exists():
            return read(self.folder)
        return read(self.folder, config_file_name="config.json", _from_model_config=True)

    def write(self, inputs: Mapping[str, Any], settings: Settings) -> str:
        self.model.generation_config = self.generation_config
        beams = settings.get("num_beams") or self.generation_config.num_beams or 1
        watch = _NoTiedBeams(beams) if beams > 1 else _no_ties
        tokens = self.model.generate(
            **inputs,
            **{"do_sample": False, **settings},
            logits_processor=transformers.LogitsProcessorList([watch]),
            **({"tokenizer": self.tokenizer} if self.generation_config.stop_strings else {}),
        )[0]
        prompt = 0 if self.model.config.is_encoder_decoder else inputs["input_ids"].shape[1]
        return str(self.tokenizer.decode(tokens[prompt:], skip_special_tokens=True))


def _no_ties(_: Any, scores: Any) -> Any:
    require_clear(scores)
    return scores


class _NoTiedBeams:
    """Adds the scores up as the search does, and watches which beams go on and which is best."""

    def __init__(self, beams: int) -> None:
        self._beams = beams
        self._sums: dict[tuple[int, ...], Any] = {}

    def __call__(self, rows: Any, scores: Any) -> Any:
        sums = {}
        for row, own in zip(map(tuple, rows.tolist()), scores, strict=True):
            before = self._sums.get(row[:-1])
            sums[row] = own + (0 if before is None else before[row[-1]])
        self._sums = sums
        joined = torch.cat(list(sums.values()))
        best = joined.topk(min(self._beams + 1, len(joined))).values
        is_tied = best[:-1] - best[1:] < _TIED_BEAMS * best[:-1].abs()
        if is_tied[0] or is_tied[-1]:
            raise NoAnswer("two beams are tied")
        return scores


class Writing(_Writing):
    @property
    def is_dated(self) -> bool:
        return "strftime_now" in str(self.tokenizer.chat_template)

    def _inputs(self, item: Item, settings: Settings) -> Mapping[str, Any]:
        text, tokenizer = item.texts[0], self.tokenizer
        if "src_lang" in settings:
            tokenizer.src_lang = settings["src_lang"]
        if any(isinstance(each.get("content"), list) for each in item.messages):
            raise NoAnswer("it gives a message's parts even to a template that cannot read them")
        if self.model.config.is_encoder_decoder and not item.messages:
            inputs = tokenizer(text, truncation=True, return_tensors="pt")
        elif tokenizer.chat_template or item.messages:
            messages = list(item.messages) or [{"role": "user", "content": text}]
            carries_on = messages[-1]["role"] == "assistant"
            inputs = tokenizer.apply_chat_template(
                messages,
                add_generation_prompt=not carries_on,
                continue_final_message=carries_on,
                return_tensors="pt",
                return_dict=True,
            )
        else:
            inputs = tokenizer(text, return_tensors="pt")
        return {name: inputs[name] for name in ("input_ids", "attention_mask") if name in inputs}

    def _answer(self, item: Item, settings: Settings) -> Any:
        rest = {key: value for key, value in settings.items() if not key.endswith("_lang")}
        if code := settings.get("tgt_lang"):
            tokenizer = self.tokenizer
            # The first mBART starts from the language, and the others write it first.
            starts = type(tokenizer).__name__ == "MBartTokenizer"
            id_of = getattr(tokenizer, "get_lang_id", tokenizer.convert_tokens_to_ids)
            rest["decoder_start_token_id" if starts else "forced_bos_token_id"] = id_of(code)
        return self.write(self._inputs(item, settings), rest)


class Caption(_Writing, Seeing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        return self.write(self.processor(images=self.picture(item), return_tensors="pt"), settings)


class Transcription(_Writing, Hearing):
    def _answer(self, item: Item, settings: Settings) -> Any:
        rate = self.extractor.sampling_rate
        heard = self.extractor(self.sound(item), sampling_rate=rate, return_tensors="pt")
        return self.write(heard, settings)


TASKS: dict[str, type[Original]] = {
    "text-generation": Writing,
    "text2text-generation": Writing,
    "translation": Writing,
    "summarization": Writing,
    "image-to-text": Caption,
}
