"""Whether a decoder is told its positions, as `generate` tells it for rows that are padded."""

from dataclasses import replace

import torch

from zoo_importers.transformers.calls import call_model
from zoo_importers.transformers.inputs import token_ids
from zoo_importers.transformers.patches import plain_call
from zoo_importers.transformers.signature import MASK, SEQUENCE, Signature, integers
from zoo_importers.transformers.subject import Subject, takes


def with_positions(subject: Subject) -> Subject:
    """Positions follow the mask, if that leaves a row without padding as the model reads it.

    RoBERTa's family does not count from 0, and leaves padding out by itself.
    """
    model = subject.model
    if subject.survey.task != "text-generation" or not takes(model, "position_ids"):
        return subject
    ids = token_ids(model.config.get_text_config())
    inputs = {"input_ids": ids, "attention_mask": integers(ids.shape, MASK)}
    row = Signature(inputs, {"batch": 1, "sequence": SEQUENCE}).example()
    told = replace(subject, is_told_positions=True)
    try:
        plain, counted = (plain_call(each, call_model, row)["logits"] for each in (subject, told))
    except Exception:  # It takes no mask, or probing will say what is wrong with it.
        return subject
    return told if torch.allclose(counted, plain, atol=1e-6, equal_nan=True) else subject
