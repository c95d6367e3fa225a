"""Writes that torch's exporter drops, in a place where verification may never look."""

from zoo.plugin import ZooError
from zoo_importers.torchscript.scripts.editing import Graph, Node, nodes_under

PARTIAL_VIEWS = ("aten::select", "aten::slice")
_RESHAPED = tuple(
    f"aten::{name}"
    for name in ("view", "view_as", "reshape", "flatten", "t", "transpose", "permute", "narrow")
)


def check_writes_in_branches(graph: Graph, file: str) -> None:
    """With the write goes its If, so no input would be made up to take that branch."""
    for node in nodes_under(graph):
        owner = node.owningBlock().owningNode()
        if owner is not None and owner.kind() == "prim::If" and (view := _lost_view(node)):
            raise ZooError(
                f"{file} writes to a tensor through its {view} inside a branch, and torch's "
                "exporter would drop that write",
                "index the tensor itself, as in `y[0, 1] = value`, and save the model again",
            )


def _lost_view(node: Node) -> str | None:
    """The view that this node writes through, if the tensor behind it is read afterwards."""
    kind = node.kind()
    if not kind.startswith("aten::") or not kind.endswith("_") or kind.endswith("__"):
        return None
    view = node.inputsAt(0).node()
    while view.kind() in PARTIAL_VIEWS:
        view = view.inputsAt(0).node()
    if view.kind() not in _RESHAPED or view.inputsAt(0).node().kind() == "prim::Param":
        return None
    is_read = any(use.user.isAfter(node) for use in view.inputsAt(0).uses())
    return str(view.kind()).removeprefix("aten::") if is_read else None
