"""The model as transformers runs it, behind the names of each graph."""

from typing import Any

from zoo.plugin import Snapshot
from zoo_importers._transformers.sentences import sentence_embedder
from zoo_importers._transformers.session import TransformersSession
from zoo_importers.transformers import calls
from zoo_importers.transformers.patches import plain_call
from zoo_importers.transformers.subject import Subject
from zoo_importers.transformers.towers import REFERENCES


def reference_session(subject: Subject, snapshot: Snapshot, graph: str) -> TransformersSession:
    usual = {"model": calls.call_model, "encoder": _encode, "decoder": calls.call_decoder}
    call = (usual | REFERENCES)[graph]
    sentence = subject.survey.sentence
    embed = sentence and sentence_embedder(sentence, snapshot)

    def forward(**inputs: Any) -> calls.Tensors:
        outputs = plain_call(subject, call, inputs)
        if embed:
            hidden = outputs["last_hidden_state"]
            outputs["sentence_embedding"] = embed(hidden, inputs["attention_mask"])
        return outputs

    return TransformersSession(forward, subject.model)


def _encode(subject: Subject, inputs: calls.Tensors) -> calls.Tensors:
    try:
        return calls.encode_for_cache(subject, inputs)
    except Exception:  # Its decoder takes no cache, so the graph has no outputs for one.
        return calls.encode(subject, inputs)
