"""Finding the inputs' shapes: ranks by trying them, and sizes from what the layers then demand."""

import re
from collections.abc import Mapping, Sequence

from zoo.plugin import TensorInfo, UsageError, ZooError, note
from zoo_importers.mxnet.checks import PAIR_HINT
from zoo_importers.mxnet.dimensions import Dim, Dimensions, Misfit
from zoo_importers.mxnet.network import WrongWeight
from zoo_importers.mxnet.params import DTYPES, Sizes
from zoo_importers.mxnet.symbol import Node, Symbol
from zoo_importers.mxnet.translation import Checkpoint, Translation

_RANKS = (2, 4, 3, 1, 5)
_MOST_TRIALS = 200
_USUAL_ROLES = {
    2: ("batch", "sequence"),
    3: ("batch", "sequence", "features"),
    4: ("batch", "channels", "height", "width"),
}
_TYPES = {dtype.name for dtype in DTYPES.values()}


def translate(
    checkpoint: Checkpoint,
    inputs: Mapping[str, Node],
    declared: Sequence[TensorInfo],
    examples: Mapping[str, Sizes],
) -> Translation:
    """`examples` are shapes that the inputs are known to take."""
    given = {info.name: info for info in declared}
    for info in declared:
        if info.name not in inputs:
            raise UsageError(
                f"the model has no input called {info.name}", f"its inputs are {', '.join(inputs)}"
            )
        if info.dtype not in _TYPES:
            raise UsageError(f"MXNet has no type {info.dtype}", "its usual type is float32")
    options = [
        _options(checkpoint.symbol, node, given.get(name), examples.get(name))
        for name, node in inputs.items()
    ]
    trial = _first_that_fits(checkpoint, options)
    final = _first_that_fits(checkpoint, [[info] for info in _settled(trial, given, examples)])
    if inferred := [
        i for i in final.declared if i.name not in given or given[i.name].shape is None
    ]:
        note(f"a symbol records no shapes: inferred {_shown(inferred)}, which --input overrides")
    for roots in {tuple(roots) for roots in final.op.dimensions.tied if len(roots) > 1}:
        valid = final.op.dimensions.ranges().get(roots[0])
        guess = "taken to be equal" if valid and valid.high else "left free"
        note(f"a dense layer needs a certain {' and '.join(roots)}, {guess}: --input gives others")
    return final


def _options(
    symbol: Symbol, node: Node, given: TensorInfo | None, example: Sizes | None
) -> list[TensorInfo]:
    """What an input may be, the likeliest first. Each free size has a name of its own."""
    flag = node.attributes.get("__dtype__", "")
    stated = DTYPES[int(flag)].name if flag.isdecimal() and int(flag) in DTYPES else "float32"
    dtype = given.dtype if given else stated
    shapes: Sequence[Sequence[Dim]]
    if given and given.shape is not None:
        shapes = [given.shape]
    else:
        likely = [len(example)] if example else _likely_ranks(symbol, node)
        shapes = [[None] * count for count in dict.fromkeys([*likely, *_RANKS])]
    return [
        TensorInfo(
            node.name,
            dtype,
            tuple(f"{node.name}_dim{at}" if dim is None else dim for at, dim in enumerate(shape)),
        )
        for shape in shapes
    ]


def _likely_ranks(symbol: Symbol, variable: Node) -> list[int]:
    if re.search(r"len(gth)?s?\d*$", variable.name):
        return [1]
    for node in symbol.nodes:
        is_for_sequences = node.attributes.get("flatten") in ("False", "0")
        if is_for_sequences and node.inputs and node.inputs[0].node is variable:
            return [3]
    return []


def _first_that_fits(checkpoint: Checkpoint, options: list[list[TensorInfo]]) -> Translation:
    """A wrong rank fails at one of the first layers, so the search costs little."""
    chosen, failures = [0] * len(options), []
    for _ in range(_MOST_TRIALS):
        trial = Translation(
            checkpoint, [each[at] for each, at in zip(options, chosen, strict=True)]
        )
        try:
            trial.run()
        except WrongWeight as error:
            raise _mismatch(checkpoint, trial, error) from None
        except Misfit as error:
            failures.append((len(trial.made), _mismatch(checkpoint, trial, error)))
        else:
            return trial
        # Only the inputs that it came past can be at fault.
        seen = {node.name for node in trial.made if node.is_variable}
        open_ones = [
            at
            for at, each in enumerate(options)
            if each[0].name in seen and chosen[at] + 1 < len(each)
        ]
        if not open_ones:
            break
        last = open_ones[-1]
        chosen[last:] = [chosen[last] + 1, *[0] * (len(chosen) - last - 1)]
    raise max(failures, key=lambda failure: failure[0])[1]


def _settled(
    trial: Translation, given: Mapping[str, TensorInfo], examples: Mapping[str, Sizes]
) -> list[TensorInfo]:
    """The inputs with the sizes that the trial fixed, and telling names for the others."""
    found = trial.op.dimensions
    _fix_tied_sizes(found, trial.declared, examples)
    own_names = {dim for info in given.values() for dim in info.shape or ()}
    names: dict[str, str] = {}

    def settled(info: TensorInfo, axis: int, placeholder: Dim) -> Dim:
        dim = placeholder if placeholder in own_names else found.resolved(placeholder)
        if not isinstance(dim, str) or dim in own_names:
            return dim
        if dim not in names:
            usual = _USUAL_ROLES.get(len(info.shape or ()), ("batch",))
            role = found.roles.get(dim) or (usual[axis] if axis < len(usual) else dim)
            choices = (role, f"{info.name}_{role}", dim)
            names[dim] = next(n for n in choices if n not in {*names.values(), *own_names})
        return names[dim]

    return [
        TensorInfo(i.name, i.dtype, tuple(settled(i, *each) for each in enumerate(i.shape or ())))
        for i in trial.declared
    ]


def _fix_tied_sizes(
    found: Dimensions, inputs: Sequence[TensorInfo], examples: Mapping[str, Sizes]
) -> None:
    """Where only a product is known and the example is no square, the example decides."""
    sizes = {
        dim: size
        for info in inputs
        if len(example := examples.get(info.name, ())) == len(info.shape or ())
        for dim, size in zip(info.shape or (), example, strict=True)
        if size > 0
    }
    for roots in found.tied:
        if set(roots) <= set(sizes) and len({sizes[root] for root in roots}) > 1:
            found.fixed |= {root: sizes[root] for root in roots}


def _mismatch(checkpoint: Checkpoint, trial: Translation, error: Misfit) -> ZooError:
    symbol, params = checkpoint.symbol, checkpoint.params_file
    node = symbol.nodes[len(trial.made)]
    where = f"at {node.op} {node.name}, {error}"
    if isinstance(error, WrongWeight):
        return ZooError(f"{params} does not match {symbol.file}: {where}", PAIR_HINT)
    first = trial.declared[0].name if trial.declared else "data"
    return ZooError(
        f"{symbol.file} and {params} do not fit together with {_shown(trial.declared)}: {where}",
        f"give the right shapes, as in `--input '{first}=float32[batch,3,224,224]'`, "
        f"or {PAIR_HINT}",
    )


def _shown(inputs: Sequence[TensorInfo]) -> str:
    return ", ".join(f"{i.name}={i.dtype}[{','.join(map(str, i.shape or ()))}]" for i in inputs)
