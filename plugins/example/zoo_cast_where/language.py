import json
from dataclasses import dataclass
from typing import Any

from zoo.plugin import Item, Samples, TaskContext, ZooError

Guesses = list[dict[str, Any]]


@dataclass
class GuessLanguage:
    at_least: float = 0.0

    def answer(self, context: TaskContext, item: Item) -> Guesses:
        known, text = context.once(read_languages), item.texts[0].lower()
        counts = [text.count(letter) for letter in known["letters"]]
        scores = context.run("model", {"counts": counts})["scores"].tolist()
        ranked = sorted(zip(scores, known["names"], strict=True), reverse=True)
        return [{"label": name, "score": score} for score, name in ranked if score >= self.at_least]

    def samples(self, context: TaskContext) -> Samples:
        texts = ("Which way is the harbour?", "Dove si trova la stazione?")
        return Samples(items=[Item(texts=(text,)) for text in texts], description="2 questions")

    def distance(self, expected: Guesses, found: Guesses) -> float:
        wanted, got = ([best["label"] for best in guesses[:1]] for guesses in (expected, found))
        return float(wanted != got)


def read_languages(context: TaskContext) -> Any:
    path = context.model.assets / "languages.json"
    if not path.is_file():
        raise ZooError(f"{context.model.name} has no {path.name}", "put it beside the model")
    return json.loads(path.read_text())
