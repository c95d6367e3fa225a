"""A third party's task, sound unless its `fault` setting plants one, and a model for it."""

import json
import random
from dataclasses import dataclass

import numpy as np
from PIL import Image

from support.graphs import parse, save
from zoo.plugin import Item, Samples, ZooError

HOOKS = """
from zoo.plugin import TaskSpec, hookimpl

@hookimpl
def zoo_register_tasks():
    target = "support.planted_tasks:"
    yield TaskSpec(name="counts", target=target + "Counts", files=("letters.json",),
                   example=("a $5 cab",), columns=("{label}",))
    yield TaskSpec(name="counts-needy", target=target + "Needy")
    yield TaskSpec(name="counts-clashing", target=target + "Clashing")
    yield TaskSpec(name="counts-drawn", target=target + "Drawn", files=("letters.json",))
    yield TaskSpec(name="echo", target=target + "Echo", takes=("text", "image"),
                   may_take=("audio",))
"""


def save_counter(folder):
    folder.mkdir(exist_ok=True)
    graph = "g (float[3] counts) => (float[3] scores) { scores = Softmax (counts) }"
    save(parse(graph), folder / "model.onnx")
    (folder / "letters.json").write_text('"abc"')
    return folder


@dataclass
class Counts:
    """The commonest letters of a text."""

    top_k: int = 2
    skip: tuple[str, ...] = ()
    spelled: bool = False
    fault: str = ""

    def answer(self, context, item):
        fault, text = self.fault, item.texts[0]
        path = context.model.assets / "letters.json"
        if not path.exists() and fault != "raw":
            raise ZooError("the model has no letters.json")
        letters = json.loads(path.read_text())
        counts = [text.count(letter) * (letter not in self.skip) for letter in letters]
        if fault == "divide":
            counts = [count / len(text) for count in counts]
        if fault == "memory":
            (earlier := context.once(_memory)).append(counts)
            counts = np.sum(earlier, axis=0).tolist()
        if fault == "litter":
            path.with_name("cache").touch()
        if fault == "stream" and context.on_text:
            context.on_text("thinking")
        scores = context.run("model", {"counts": counts})["scores"]
        best = np.argsort(-scores)[: self.top_k]
        if self.spelled:
            return "".join(letters[at] for at in best)
        number, key = (
            np.float64 if fault == "numpy" else float,
            "name" if fault == "key" else "label",
        )
        return [{key: letters[at], "score": number(scores[at])} for at in best]

    def samples(self, context):
        texts = ["a bad banana", "bob's cab" + str(random.random()) * (self.fault == "random")]
        images = (b"",) if self.fault == "kind" else ()
        items = [Item(texts=(text,), images=images) for text in texts]
        return Samples(items=items, description="2 phrases")

    def distance(self, expected, found):
        differs = float(expected[0]["label"] != found[0]["label"])
        return {"blind": 0, "strict": 1, "unbounded": 2 * differs}.get(self.fault, differs)


def _memory(context):
    return []


class Needy(Counts):
    def __init__(self, depth):
        pass


@dataclass
class Clashing(Counts):
    backend: str = ""


class Drawn(Counts):
    def draw(self, item, answer):
        return Image.new("RGBA", (len(item.texts[0]), len(answer)))


class Echo(Counts):
    def answer(self, context, item):
        return {"texts": list(item.texts), "bytes": [*map(len, (*item.images, *item.sounds))]}
