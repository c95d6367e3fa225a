"""Rounding a matrix in blocks, so that its products change as little as they can.

Each row is rounded towards a value that makes up for the errors of the rows before it, as far as
their inputs are correlated. That is GPTQ (Frantar et al., 2022), in the form that needs no inverse.
"""

from dataclasses import dataclass

import numpy as np

from zoo_plugins.passes.precision.editing import Array

_SPANS = {4: (1.04, 1.0, 0.97, 0.94, 0.91, 0.88, 0.84, 0.79), 8: (1.0,)}
"""The shares of a block's range that its steps may span. Clipping its extremes can pay."""
_COLUMNS_AT_ONCE, _ROWS_AT_ONCE = 4096, 64
_HALF_SCALES = (2.0**-17, 2.0**15)
_SHRINKAGE, _DAMPING = 0.5, 0.01


@dataclass(frozen=True)
class Form:
    bits: int
    block: int

    def size(self, rows: int, columns: int) -> float:
        """In bytes, with the padding of the last block."""
        return -(-rows // self.block) * columns * ((self.block + 1) * self.bits / 8 + 2)


@dataclass(frozen=True)
class Rounded:
    """A matrix of [inputs, outputs], whose blocks run along its inputs."""

    form: Form
    codes: Array
    scales: Array
    zeros: Array

    def matrix(self) -> Array:
        matrix: Array = self.codes.astype(np.float32)
        for at, (scales, zeros) in enumerate(zip(self.scales, self.zeros, strict=True)):
            block = matrix[at * self.form.block : (at + 1) * self.form.block]
            block -= zeros
            block *= scales
        return matrix


class Moments:
    """How the inputs of a layer vary together. `gram` is the sum of xᵀx over `rows` of them."""

    def __init__(self, gram: Array, rows: int) -> None:
        gram, energies = gram.astype(np.float64), np.diag(gram).astype(np.float64)
        # Few rows show correlations that are only chance. The mean would be that of the outliers.
        usual = np.median(energies) or energies.mean() or 1.0
        gram[np.diag_indices_from(gram)] += (
            energies * (_SHRINKAGE * len(gram) / rows + 1e-4) + _DAMPING * usual
        )
        self._gram = gram
        # The loudest go first, while there are still others to make up for them.
        self.order = np.argsort(-energies, kind="stable")
        back = self.order[::-1]
        factor = np.linalg.cholesky(gram[np.ix_(back, back)])[::-1, ::-1]
        self.feedback = np.ascontiguousarray((factor / np.diag(factor)).T, np.float32)
        """Row k says how much of each earlier row's error goes into row k, both in `order`."""
        self.importance = np.empty(len(gram), np.float32)
        """What an error in each row costs, once the later rows have made up for it."""
        self.importance[self.order] = np.diag(factor) ** 2 / usual

    def fit(self, moments: Array) -> Array:
        """The matrix m for which x·m is nearest to y, given the sum of xᵀy."""
        return np.linalg.solve(self._gram, moments).astype(np.float32)


def round_blocks(matrix: Array, form: Form, moments: Moments | None = None) -> Rounded:
    """Without `moments`, each weight goes to its nearest step."""
    importance = np.ones(len(matrix), np.float32) if moments is None else moments.importance
    peaks = np.maximum(matrix.max(axis=0), -matrix.min(axis=0)) / 2 ** (form.bits - 1)
    low, high = _HALF_SCALES
    precision = (
        np.float16 if np.all((peaks == 0) | ((low < peaks) & (peaks < high))) else np.float32
    )
    parts = []
    for start in range(0, matrix.shape[1], _COLUMNS_AT_ONCE):
        part = np.ascontiguousarray(matrix[:, start : start + _COLUMNS_AT_ONCE])
        grids = [
            _grid(part[at : at + form.block], importance[at : at + form.block], form.bits)
            for at in range(0, len(part), form.block)
        ]
        scales, zeros = map(np.stack, zip(*grids, strict=True))
        least = max(float(np.finfo(precision).smallest_subnormal), 1e-30)
        scales = np.maximum(scales.astype(precision).astype(np.float32), least)
        codes = _codes(part, scales, zeros, form, moments)
        parts.append((codes, scales, zeros.astype(np.uint8)))
    return Rounded(form, *map(np.hstack, zip(*parts, strict=True)))


def _grid(block: Array, importance: Array, bits: int) -> tuple[Array, Array]:
    """For each column, the scale and the zero point with the least weighted error."""
    top = 2**bits - 1
    low, high = block.min(axis=0, initial=0), block.max(axis=0, initial=0)
    whole = np.maximum((high - low) / top, np.float32(1e-30))
    best, scales, zeros = np.full_like(whole, -1), whole, whole
    for span in _SPANS[bits]:
        step = whole * span
        zero = np.rint(top / 2 - (high + low) / (2 * step)).clip(0, top)
        if bits == 8:  # Its steps are so fine that nothing is worth clipping.
            zero = zero.clip(1, top - 1)
            return np.maximum(high / (top - zero), -low / zero), zero
        steps = np.rint(block / step)
        np.minimum(np.maximum(steps, -zero, out=steps), top - zero, out=steps)
        along = importance @ (steps * block)
        fitted = along / np.maximum(importance @ np.square(steps, out=steps), 1e-30)
        is_better = (explained := along * fitted) > best
        best = np.maximum(best, explained)
        scales, zeros = np.where(is_better, fitted, scales), np.where(is_better, zero, zeros)
    return scales, zeros


def _codes(
    matrix: Array, scales: Array, zeros: Array, form: Form, moments: Moments | None
) -> Array:
    top = 2**form.bits - 1
    if moments is None:
        blocks = np.arange(len(matrix)) // form.block
        nearest: Array = (np.rint(matrix / scales[blocks]) + zeros[blocks]).clip(0, top)
        return nearest.astype(np.uint8)
    codes, errors = np.empty(matrix.shape, np.uint8), np.empty_like(matrix)
    lowest, highest, feedback = -zeros, top - zeros, moments.feedback
    for start in range(0, len(matrix), _ROWS_AT_ONCE):
        rows = moments.order[start : start + _ROWS_AT_ONCE]
        targets = matrix[rows] + feedback[start : start + len(rows), :start] @ errors[:start]
        for at, (row, target) in enumerate(zip(rows, targets, strict=True), start):
            block = row // form.block
            steps = np.rint((target + feedback[at, start:at] @ errors[start:at]) / scales[block])
            np.minimum(np.maximum(steps, lowest[block], out=steps), highest[block], out=steps)
            codes[row] = steps + zeros[block]
            errors[at] = matrix[row] - steps * scales[block]
    return codes
