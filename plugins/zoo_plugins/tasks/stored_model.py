"""What every task needs of a stored model, whether it is given text, a picture or sound."""

from typing import Any

from zoo.plugin import GraphInfo, Model
from zoo_plugins.tasks.tokenization.settings import read_json

INPUTS_HINT = "run it on arrays with `--inputs FILE.npz`"


def main_graph(model: Model) -> GraphInfo:
    return next((graph for graph in model.graphs if graph.name == "model"), model.graphs[0])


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
