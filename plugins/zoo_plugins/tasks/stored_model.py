"""What every task needs of a stored model, whether it is given text, a picture or sound."""

import json
from pathlib import Path
from typing import Any

import msgspec

from zoo.plugin import GraphInfo, Model, ZooError

INPUTS_HINT = "run it on arrays with `--inputs FILE.npz`"


def main_graph(model: Model) -> GraphInfo:
    return next((graph for graph in model.graphs if graph.name == "model"), model.graphs[0])


def named_graph(model: Model, name: str) -> GraphInfo:
    if graph := next((graph for graph in model.graphs if graph.name == name), None):
        return graph
    raise ZooError(
        f"{model.name} needs a graph called {name} for {model.task}, and has none",
        f"import the checkpoint that it was exported from, or {INPUTS_HINT}",
    )


def read_json(path: Path) -> dict[str, Any]:
    """The object in a settings file. An absent file has no settings."""
    if not path.is_file():
        return {}
    try:
        content = path.read_bytes()
        document = json.loads(content)
        if b"\\ud" in content.lower():  # Half of a character can be escaped, and is no text.
            json.dumps(document, ensure_ascii=False).encode()
        return msgspec.convert(document, dict[str, Any])
    except (ValueError, RecursionError) as error:
        raise ZooError(
            f"the model's {path.name} is not a JSON object: {error}",
            "repair the file at the source, then run `zoo import SOURCE --force`",
        ) from error


def model_config(model: Model) -> dict[str, Any]:
    return read_json(model.assets / "config.json")


def entailment_class(model: Model) -> int | None:
    """Its place among the logits, in a model that judges whether one text follows from another."""
    named = model_config(model).get("id2label")
    names = model.labels or class_names(model, len(named) if isinstance(named, dict) else 0)
    return next((at for at, name in enumerate(names) if name.lower().startswith("entail")), None)


def class_names(model: Model, count: int) -> list[str]:
    if len(model.labels) == count:
        return list(model.labels)
    named = model_config(model).get("id2label")
    known = named if isinstance(named, dict) and len(named) == count else {}
    return [str(known.get(str(index), f"LABEL_{index}")) for index in range(count)]
