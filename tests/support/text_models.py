"""Stored text models made up on the spot, for testing the tasks without an importer."""

from zoo._types.model import GraphInfo, Model, TensorInfo, Verification

BERT_INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def stored_model(
    folder, task, *, inputs=BERT_INPUTS, shape=("batch", "sequence"), dtype="int64", **graph
):
    """The record of a model whose preprocessing files are in `folder / "assets"`."""
    tensors = tuple(TensorInfo(name, dtype, shape) for name in inputs)
    return Model(
        name="tiny",
        source="acme/tiny",
        revision="0",
        importer="onnx",
        task=task,
        verification=Verification("unverified"),
        graphs=(GraphInfo("model", "model.onnx", tensors, (TensorInfo("y", "float32"),), **graph),),
        path=str(folder),
        digest="0",
        size=0,
    )
