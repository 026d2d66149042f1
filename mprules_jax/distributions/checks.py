"""Tests of parameter values. Each says where its argument, a NumPy or a JAX array, passes."""

import functools
from typing import Any

import numpy as np


def non_negative(value: Any) -> Any:
    """Finite and at least 0."""
    return (value >= 0) & (value < np.inf)


def positive(value: Any) -> Any:
    """Finite and above 0."""
    return (value > 0) & (value < np.inf)


def sums_to_one(probs: Any, axis: int | tuple[int, ...]) -> Any:
    """Within what typing each entry to two decimals can add up to, and never more than 5 %."""
    total = probs.sum(axis)
    return abs(total - 1) <= min(0.00501 * probs.size / max(total.size, 1), 0.05)


def looks_transposed(tensors: Any, axis: int) -> Any:
    """Whether each tensor sums to 1 along a later axis, and clearly less well along `axis`, its `out`."""

    def error(along: int) -> Any:
        return abs(tensors.sum(along, keepdims=True) - 1).max(tuple(range(axis, tensors.ndim)))

    best = functools.reduce(tensors.__array_namespace__().minimum, map(error, range(axis + 1, tensors.ndim)))
    return (best <= 0.02) & (error(axis) > 10 * best + 1e-4)


def tensor_faults(tensors: Any) -> dict[str, Any]:
    """What known tensors A[node, out, in, ...] must be, and whether they fail to be it."""
    transposed = looks_transposed(tensors, 1).any()
    return {
        "probabilities, each at least 0": ~non_negative(tensors).all(),
        "A[out, in, ...], whose columns sum to 1. Its rows do instead: transpose it": transposed,
        "A[out, in, ...], with a sum of 1 along its first axis": ~sums_to_one(tensors, 1).all() & ~transposed,
    }


def symmetric(matrix: Any) -> Any:
    """Symmetric up to rounding, in the units of each coordinate."""
    unit = _unit_diagonal(matrix)
    return (abs(unit - unit.mT) <= 1e-3).all((-1, -2))


def semidefinite(matrix: Any) -> Any:
    """No eigenvalue is negative beyond float32's rounding, in the units of each coordinate."""
    return _least_eigenvalue(matrix) >= -1e-6 * matrix.shape[-1]


def definite(matrix: Any) -> Any:
    """Every eigenvalue is positive beyond the rounding of the matrix's own type."""
    return _least_eigenvalue(matrix) > float(np.finfo(matrix.dtype).eps)


def _least_eigenvalue(matrix: Any) -> Any:
    return matrix.__array_namespace__().linalg.eigvalsh(_unit_diagonal(matrix))[..., 0]


def _unit_diagonal(matrix: Any) -> Any:
    scale = (abs(matrix.diagonal(axis1=-2, axis2=-1)) ** 0.5).clip(1e-18)
    return matrix / scale[..., None] / scale[..., None, :]
