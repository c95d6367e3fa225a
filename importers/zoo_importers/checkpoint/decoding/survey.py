"""All that can be known about a decoder's checkpoint without its weights."""

from dataclasses import dataclass

from zoo_importers._layers.activations import ACTIVATIONS
from zoo_importers._pretrained.adapter import Adapter
from zoo_importers._pretrained.documents import Declined
from zoo_importers._pretrained.saved_as import saved_class
from zoo_importers.checkpoint.architectures import DECODERS
from zoo_importers.checkpoint.architectures.decoder import Decoder, Document
from zoo_importers.checkpoint.config import Config, read_config, same_names
from zoo_importers.checkpoint.keys import check_keys, unsupported

TASK = "text-generation"

_COMMON_KEYS = same_names("vocab_size", "pad_token_id", "tie_word_embeddings")
_OTHER_KEYS = ("is_decoder", "num_labels", "cache_implementation")
_FIXED_KEYS: dict[str, object] = {"is_causal": True, "pruned_heads": {}}
_ONLY_GENERATION = (
    f"give `--task {TASK}`; any other head needs the transformers importer, and so torch"
)


@dataclass(frozen=True, kw_only=True)
class DecoderSurvey:
    model_type: str
    decoder: Decoder
    document: Document
    """config.json as it is written, but for what an adapter changes."""
    config: Config
    tensor_files: tuple[str, ...]
    adapter: Adapter | None
    files: tuple[str, ...]
    notes: tuple[str, ...]
    task: str = TASK


def check_generates(document: Document, asked: str | None, *, embeds_sentences: bool) -> None:
    """Decline a decoder that was saved for another task, unless generation is asked for."""
    name = saved_class(document)
    if asked not in (None, TASK):
        raise Declined(f"a decoder is imported without torch for {TASK} only", _ONLY_GENERATION)
    if asked is None and embeds_sentences:
        raise Declined("modules.json makes this decoder a sentence model", _ONLY_GENERATION)
    if asked is None and name is not None and generating_type(name) is None:
        raise Declined(f"the architecture {name} has no head for {TASK}", _ONLY_GENERATION)


def generating_type(saved_as: str) -> str | None:
    """The model type whose language-modelling class has this name."""
    # The first Llamas were saved as LLaMAForCausalLM.
    name = saved_as.removeprefix("TF").removeprefix("Flax").lower()
    return next((kind for kind, known in DECODERS.items() if known.saved_as.lower() == name), None)


def decoder_config(
    decoder: Decoder, document: Document, file: str, *, may_run_code: bool
) -> Config:
    if not may_run_code and _has_only_adopted_code(decoder, document):
        document = {**document, "auto_map": None}
    keys, fixed = {**_COMMON_KEYS, **decoder.keys}, {**_FIXED_KEYS, **decoder.fixed_keys}
    check_keys(document, {*keys, *fixed, *_OTHER_KEYS, *decoder.other_keys}, file)
    for key, only in fixed.items():
        if key not in keys and document.get(key) not in (None, only):
            raise unsupported(file, key, document[key])
    config = read_config(document, keys, decoder.defaults, file)
    if config.hidden_act not in ACTIVATIONS:
        key = next(key for key, field in keys.items() if field == "hidden_act")
        raise unsupported(file, key, config.hidden_act)
    return decoder.complete(config, document, file)


def _has_only_adopted_code(decoder: Decoder, document: Document) -> bool:
    classes = document.get("auto_map")
    return isinstance(classes, dict) and all(
        str(name).rpartition("--")[2].partition(".")[0] == decoder.adopted_code
        for key, name in classes.items()
        if key.startswith("AutoModel")
    )
