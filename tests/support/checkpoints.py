"""Small seeded checkpoints, built and saved by transformers."""

from pathlib import Path

import pytest

MODEL_TYPES = (
    "bert",
    "distilbert",
    "roberta",
    "xlm-roberta",
    "camembert",
    "albert",
    "flaubert",
    "xlm",
)

AUTO_CLASSES = {
    "feature-extraction": "AutoModel",
    "fill-mask": "AutoModelForMaskedLM",
    "text-classification": "AutoModelForSequenceClassification",
    "token-classification": "AutoModelForTokenClassification",
    "question-answering": "AutoModelForQuestionAnswering",
    "text-generation": "AutoModelForCausalLM",
    "pretraining": "AutoModelForPreTraining",
}

_BERT = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "intermediate_size": 48,
}
_XLM = {"emb_dim": 32, "n_layers": 2, "n_heads": 4}
_SIZES = {
    "distilbert": {"dim": 32, "n_layers": 2, "n_heads": 4, "hidden_dim": 48},
    "albert": {**_BERT, "embedding_size": 16},
    "flaubert": _XLM,
    "xlm": _XLM,
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
}


def seeded_model(model_type="bert", task="fill-mask", *, seed=0, **config):
    """A transformers model in which every weight matters.

    transformers starts with tiny weights, zero biases and unit gains, under which the wrong GELU
    or a swapped LayerNorm hardly shows.
    """
    torch = pytest.importorskip("torch")
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 99, "max_position_embeddings": 64, **_SIZES.get(model_type, _BERT)}
    settings = transformers.AutoConfig.for_model(model_type, **{**sizes, **config})
    model = getattr(transformers, AUTO_CLASSES[task]).from_config(settings)
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            noise = torch.randn(weight.shape, generator=generator)
            if weight.ndim == 2:
                weight.copy_(noise * 1.5 * weight.shape[1] ** -0.5)
            else:
                weight.copy_(noise * 0.3 + name.endswith("weight"))
    return model.eval()


def save_checkpoint(folder, model_type="bert", task="fill-mask", **config) -> Path:
    """Write config.json and model.safetensors. `seed` chooses the weights."""
    seeded_model(model_type, task, **config).save_pretrained(folder)
    return Path(folder)
