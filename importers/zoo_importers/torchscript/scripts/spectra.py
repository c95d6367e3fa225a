"""The complex result of `stft` as pairs of real numbers, the only form that the exporter has."""

from collections.abc import Callable

from zoo_importers._torch.editing import INT, TENSOR, Builder, Graph, Node, Value, named_inputs

_RESHAPES = ("aten::reshape", "aten::view")


def _part(place: int) -> Callable[[Builder, Value], Value]:
    return lambda build, pairs: build.op("aten::select", [pairs, -1, place])


def _magnitude(build: Builder, pairs: Value) -> Value:
    last = build.list_of([-1], INT)
    return build.op("aten::linalg_vector_norm", [pairs, 2, last, False, None])


def _angle(build: Builder, pairs: Value) -> Value:
    return build.op("aten::atan2", [_part(1)(build, pairs), _part(0)(build, pairs)])


_TO_REAL: dict[str, Callable[[Builder, Value], Value]] = {
    "aten::abs": _magnitude,
    "aten::angle": _angle,
    "aten::imag": _part(1),
    "aten::real": _part(0),
    "aten::view_as_real": lambda build, pairs: build.op("aten::clone", [pairs, None]),
}


def make_spectra_real(graph: Graph) -> None:
    """A spectrum that meets any other operator is left for the exporter to refuse."""
    for node in graph.findAllNodes("aten::stft"):
        place = list(named_inputs(node)).index("return_complex")
        if node.inputsAt(place).toIValue() and _ends_real(node.output()):
            node.replaceInput(place, Builder(graph, node).value(False))
            _as_pairs(graph, node.output())


def _is_reshape(node: Node) -> bool:
    return node.kind() in _RESHAPES and node.inputsAt(1).node().kind() == "prim::ListConstruct"


def _is_size(node: Node) -> bool:
    is_of_an_axis = node.kind() == "aten::size" and node.inputsSize() == 2
    return is_of_an_axis and node.inputsAt(1).toIValue() is not None


def _ends_real(spectrum: Value) -> bool:
    return all(
        node.kind() in _TO_REAL
        or _is_size(node)
        or (_is_reshape(node) and _ends_real(node.output()))
        for node in (use.user for use in spectrum.uses())
    )


def _as_pairs(graph: Graph, spectrum: Value) -> None:
    spectrum.setType(TENSOR)
    for node in [use.user for use in spectrum.uses()]:
        build = Builder(graph, node)
        if _is_reshape(node):
            node.replaceInput(1, build.list_of([*node.inputsAt(1).node().inputs(), 2], INT))
            _as_pairs(graph, node.output())
        elif _is_size(node):
            axis = node.inputsAt(1).toIValue()
            node.replaceInput(1, build.value(axis - 1 if axis < 0 else axis))
        else:
            real = _TO_REAL[node.kind()](build, spectrum).setType(node.output().type())
            node.output().replaceAllUsesWith(real)
            node.destroy()
