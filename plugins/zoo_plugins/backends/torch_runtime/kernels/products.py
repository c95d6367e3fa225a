"""Products of matrices."""

import torch

from zoo_plugins.backends.torch_runtime.kernels.table import kernel
from zoo_plugins.backends.torch_runtime.tensors import Tensor


@kernel("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    if a.is_floating_point():
        return torch.matmul(a, b)
    # CUDA has no product of integer matrices, and float64 would round large ones.
    if b.ndim == 1:
        return (a * b).sum(-1, dtype=a.dtype)
    return (a.unsqueeze(-1) * (b if a.ndim == 1 else b.unsqueeze(-3))).sum(-2, dtype=a.dtype)


@kernel("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    c = c if beta else None
    if c is not None and a.ndim == 2 and a.is_floating_point():
        return torch.addmm(c, a, b, beta=beta, alpha=alpha)
    product = matmul(a, b) if alpha == 1 else matmul(a, b) * alpha
    return (product if c is None else product + (c if beta == 1 else c * beta)).to(a.dtype)


@kernel("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands).to(operands[0].dtype)
