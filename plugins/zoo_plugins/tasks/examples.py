"""The command that an import suggests, where it depends on the model. Nothing heavy is imported."""

from zoo.plugin import Example, Model
from zoo_plugins.tasks.stored_model import entailment_class, model_config, read_json
from zoo_plugins.tasks.tokenization import languages

_TEXT = "What a fine day."
_NAMINGS = {
    "Nllb": languages.NLLB,
    "M2M100": languages.M2M100,
    "MBart50": languages.MBART50,
}


def translation(model: Model) -> Example:
    """T5 is told its job in words, and a translator of many languages by settings."""
    config = model_config(model)
    if config.get("model_type") == "t5":
        return Example(texts=(f"translate English to German: {_TEXT}",))
    usual = "M2M100" if config.get("model_type") == "m2m_100" else ""
    saved = config | read_json(model.assets / "tokenizer_config.json")
    naming = _NAMINGS.get(str(saved.get("tokenizer_class") or usual).partition("Tokenizer")[0])
    generation = read_json(model.assets / "generation_config.json") or config
    if naming is None or generation.get(naming.target_setting) is not None:
        return Example(texts=(_TEXT,))
    return Example(texts=(_TEXT,), settings={"src_lang": naming.source, "tgt_lang": naming.example})


def zero_shot(model: Model) -> Example:
    labels = {"labels": ["weather", "sport"]} if entailment_class(model) is not None else {}
    return Example(texts=(_TEXT,), settings=labels)


def about_a_picture(_: Model) -> Example:
    return Example(texts=("What is in this picture?",), files=("image",))


def labels_of_a_picture(model: Model) -> Example:
    """Towers that others exported have lost the scale of their logits, and give only vectors."""
    scores = "scale" in read_json(model.assets / "logits_config.json")
    return Example(files=("image",), settings={"labels": ["a cat", "a dog"]} if scores else {})
