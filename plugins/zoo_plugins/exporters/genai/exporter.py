"""Writes a language model as a folder for onnxruntime-genai, and asks genai for its answers."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from packaging.version import Version

from zoo.plugin import (
    ExportRequest,
    FolderRequest,
    Item,
    Layout,
    Model,
    Unavailable,
    ZooError,
    note,
)
from zoo_plugins.exporters.genai.config import OTHER_WAY, SEARCH, genai_config
from zoo_plugins.exporters.genai.program import example, program
from zoo_plugins.exporters.genai.tokenizer import (
    CONVERSATION,
    Dialect,
    dialect_of,
    write_tokenizer,
)
from zoo_plugins.exporters.onnx import OnnxExporter
from zoo_plugins.tasks.generation.decoder import Decoder
from zoo_plugins.tasks.generation.settings import Settings, refuse_unfollowed
from zoo_plugins.tasks.generation.tasks import prompt_row
from zoo_plugins.tasks.generation.writer import DEFAULT_NEW_TOKENS, generation_settings, has_encoder
from zoo_plugins.tasks.stored_model import read_json
from zoo_plugins.tasks.text.model import TextModel, idle_text_model

_OLDEST = "0.18"
_SETUP = f"pip install 'onnxruntime-genai>={_OLDEST}'"
_CONFIG = "genai_config.json"


class GenaiExporter:
    def write(self, request: FolderRequest) -> Layout:
        (precision, stored), *others = request.models.items()
        model, settings = _opened(stored)
        graph, dialect = model.graph, dialect_of(model)
        config = genai_config(model, settings, dialect.padding)
        path = OnnxExporter().export(
            ExportRequest(
                graph=Path(graph.path),
                folder=request.folder,
                dims=graph.dims,
                task=stored.task,
                conditions=graph.conditions,
            )
        )
        config["model"]["decoder"]["filename"] = path.name
        (request.folder / _CONFIG).write_text(json.dumps(config, indent=2) + "\n")
        write_tokenizer(model, dialect, request.folder)
        for other, variant in others:
            command = f"zoo export {variant.name} --to genai"
            note(f"a folder for genai holds one precision; `{command}` writes {other}")
        return Layout(
            graphs={precision: {graph.name: path}},
            library="onnxruntime-genai",
            snippet=f"{_program(model, settings, dialect, config, '.')}\n\n{example(dialect)}",
            language="python",
            setup=_SETUP,
        )

    def loader(self) -> str:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        try:
            import onnxruntime_genai
        except ImportError as error:
            raise Unavailable("onnxruntime-genai is not installed", _SETUP) from error
        version = onnxruntime_genai.__version__
        if Version(version) < Version(_OLDEST):
            raise Unavailable(f"onnxruntime-genai {version} is older than {_OLDEST}", _SETUP)
        return f"onnxruntime-genai {version}"

    def answers(
        self,
        request: FolderRequest,
        precision: str,
        items: Sequence[Item],
        settings: Mapping[str, Any],
    ) -> Sequence[Any]:
        model, own = _opened(request.model)
        dialect, config = dialect_of(model), read_json(request.folder / _CONFIG)
        search = {key: settings[key] for key in (*SEARCH, "max_new_tokens") if key in settings}
        defined: dict[str, Any] = {}

        def prompt(item: Item) -> list[int]:
            """Other tokens often lead to the same few words, so the tokens are compared too."""
            tokens: list[int] = defined["encode"](_argument(dialect, item)).tolist()
            _check_tokens(model, item, tokens)
            return tokens

        def answer(item: Item) -> str:
            tokens = defined["generate"](prompt(item), **search)
            # Bytes that make no character have no right spelling, and genai leaves them out.
            usual = model.tokenizer.decode(tokens)
            return usual if "\ufffd" in usual or "\0" in usual else defined["decode"](tokens)

        try:
            exec(_program(model, own, dialect, config, str(request.folder)), defined)
            if dialect.template:
                prompt(Item(texts=("",), messages=CONVERSATION))
                _try_system_prompt(model, prompt)
            return [answer(item) if _is_taken(dialect, item) else None for item in items]
        except RuntimeError as error:
            raise ZooError(f"genai fails on {request.model.name}: {error}", OTHER_WAY) from error
        finally:
            defined.clear()  # Its functions and the model refer to each other.


def _opened(stored: Model) -> tuple[TextModel, Settings]:
    if has_encoder(stored):
        raise ZooError(f"{stored.name} is an encoder-decoder, and genai gets decoders", OTHER_WAY)
    if stored.task != "text-generation":
        task = f"is for {stored.task}" if stored.task else "has no task"
        raise ZooError(f"{stored.name} {task}, and genai is for text-generation", OTHER_WAY)
    if len(stored.graphs) > 1:
        raise ZooError(f"{stored.name} has several graphs, and genai takes one", OTHER_WAY)
    model = idle_text_model(stored)
    refuse_unfollowed(settings := generation_settings(model), {})
    return model, settings


def _program(
    model: TextModel, settings: Settings, dialect: Dialect, config: Mapping[str, Any], folder: str
) -> str:
    length, new_tokens = config["search"]["max_length"], settings.max_new_tokens
    new_tokens = new_tokens or (length if settings.max_length else DEFAULT_NEW_TOKENS)
    part = Decoder(model, model.graph, model.run_graph, {}).part
    # genai's beams take their prompt at once.
    part = part if part and settings.num_beams == 1 else length
    return program(dialect, folder, new_tokens=new_tokens, length=length, part=part)


def _is_taken(dialect: Dialect, item: Item) -> bool:
    """genai's template always opens a new turn, so it cannot carry a reply on."""
    return not item.messages or bool(dialect.template and item.messages[-1]["role"] != "assistant")


def _argument(dialect: Dialect, item: Item) -> Any:
    if not dialect.template:
        return item.texts[0]
    return [*map(dict, item.messages)] or [{"role": "user", "content": item.texts[0]}]


def _try_system_prompt(model: TextModel, prompt: Callable[[Item], object]) -> None:
    """Many templates take none, or use more of Jinja for it than genai has."""
    item = Item(texts=("",), messages=({"role": "system", "content": "Be brief."}, *CONVERSATION))
    try:
        prompt_row(model, item, {})
    except ZooError:
        return
    try:
        prompt(item)
    except RuntimeError as error:
        note(f"genai refuses a system prompt for this model: {str(error).splitlines()[0]}")


def _check_tokens(model: TextModel, item: Item, found: list[int]) -> None:
    if found == (expected := prompt_row(model, item, {}).ids):
        return
    pairs = enumerate(zip_longest(found, expected))
    at = next(place for place, (one, other) in pairs if one != other)
    theirs, ours = (
        [*map(model.tokenizer.codec.word, ids[at : at + 3])] for ids in (found, expected)
    )
    raise ZooError(
        f"genai's tokenizer or chat template reads a prompt wrongly for {model.model.name}: "
        f"from token {at} on it gives {theirs} for {ours}",
        OTHER_WAY,
    )
