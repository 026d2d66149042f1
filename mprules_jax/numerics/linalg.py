"""Linear algebra for one small problem at a time. A scalar counts as a 1 × 1 matrix.

Small sizes are written out, so that XLA fuses them under `vmap` and compiles a `scan` as one kernel.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float

from .batching import branch
from .safe import ratio, safe_sqrt
from .tuning import UNROLLED_SIZE


def _at_full_precision(product: Callable[..., Array], *operands: Any) -> Array:
    """`product(*operands)`, such that accelerators give the CPU's answer."""
    highest = functools.partial(product, *operands, precision=lax.Precision.HIGHEST)
    if all(array.size > max(array.shape, default=1) for array in operands if hasattr(array, "shape")):
        return highest()
    # A CPU is always at full precision, and asking for it makes matrix × vector five times slower.
    return lax.platform_dependent(cpu=functools.partial(highest, precision=lax.Precision.DEFAULT), default=highest)


def einsum(*operands: Any) -> Float[Array, "..."]:
    """`jnp.einsum` at full precision."""
    return _at_full_precision(jnp.einsum, *operands)


def outer(a: Array, b: Array) -> Float[Array, "..."]:
    """The outer product of arrays of any rank."""
    return a.reshape(a.shape + (1,) * b.ndim) * b.reshape((1,) * a.ndim + b.shape)


def dot(a: Array, b: Array, unrolled: int = UNROLLED_SIZE) -> Float[Array, "..."]:
    """The product of scalars, vectors or matrices. Sums of up to `unrolled` terms are written out."""
    if a.ndim == 0 or b.ndim == 0:
        return a * b
    if a.shape[-1] <= unrolled:
        return functools.reduce(operator.add, (outer(a[..., i], b[i]) for i in range(a.shape[-1])))
    if a.ndim == b.ndim == 1:
        return jnp.sum(a * b)
    return _at_full_precision(jnp.matmul, a, b)


def symmetrise(matrix: Array) -> Float[Array, "..."]:
    """The symmetric part."""
    return (matrix + matrix.T) / 2 if matrix.ndim else matrix


def sandwich(a: Array, matrix: Array) -> Float[Array, "..."]:
    """a · matrix · aᵀ."""
    return symmetrise(dot(dot(a, matrix), a.T))


def identity_like(matrix: Array) -> Float[Array, "..."]:
    """The identity of the same size and type."""
    return jnp.eye(len(matrix), dtype=matrix.dtype) if matrix.ndim else jnp.ones_like(matrix)


def solve(matrix: Array, rhs: Array) -> Float[Array, "..."]:
    """matrix⁻¹ rhs, for a matrix that need not be symmetric."""
    return jnp.linalg.solve(matrix, rhs) if matrix.ndim else ratio(rhs, matrix)


class Cholesky(NamedTuple):
    """The factor of a positive semi-definite matrix. A coordinate that adds no rank has a column of zeros."""

    lower: Float[Array, "d d"]

    @property
    def kept(self) -> Bool[Array, " d"]:
        """The coordinates that add rank."""
        return jnp.diagonal(self.lower) != 0

    @property
    def log_det(self) -> Float[Array, ""]:
        """The log determinant of the matrix on its kept coordinates."""
        return 2 * jnp.sum(jnp.log(jnp.where(self.kept, jnp.diagonal(self.lower), 1)))

    def whiten(self, rhs: Array) -> Float[Array, "..."]:
        """L⁻¹ rhs."""
        return self._substitute(self.lower, rhs, lower=True)

    def unwhiten(self, rhs: Array) -> Float[Array, "..."]:
        """L⁻ᵀ rhs."""
        return self._substitute(self.lower.T, rhs, lower=False)

    def solve(self, rhs: Array) -> Float[Array, "..."]:
        """A solution of matrix · x = rhs, which is 0 on the coordinates that add no rank."""
        return self.unwhiten(self.whiten(rhs))

    def inverse(self) -> Float[Array, "d d"]:
        """The inverse, which is infinite if the matrix is singular."""
        root = self.whiten(identity_like(self.lower))
        return jnp.where(jnp.all(self.kept), symmetrise(dot(root.T, root)), jnp.inf)

    def _substitute(self, triangle: Array, rhs: Array, lower: bool) -> Array:
        size, kept = len(triangle), self.kept
        if size > UNROLLED_SIZE:
            filled = triangle + jnp.diag(jnp.where(kept, 0, 1).astype(triangle.dtype))
            solution = solve_triangular(filled, rhs, lower=lower)
            return jnp.where(kept if rhs.ndim == 1 else kept[:, None], solution, 0)
        rows: dict[int, Array] = {}
        for i in range(size) if lower else reversed(range(size)):
            rest = rhs[i] - sum(triangle[i, j] * row for j, row in rows.items())
            rows[i] = jnp.where(kept[i], ratio(rest, jnp.where(kept[i], triangle[i, i], 1)), 0)
        return jnp.stack([rows[i] for i in range(size)])


def cholesky(matrix: Array) -> Cholesky:
    """Factorise a positive semi-definite matrix, whatever its rank and the units of its coordinates."""
    matrix = symmetrise(jnp.atleast_2d(matrix))
    if len(matrix) <= UNROLLED_SIZE:
        return Cholesky(_cholesky_by_columns(matrix))
    constant = lax.stop_gradient(matrix)
    definite = jnp.all(jnp.diagonal(jnp.linalg.cholesky(constant)) ** 2 > _rounding_level(constant))
    return Cholesky(branch(definite, jnp.linalg.cholesky, _cholesky_by_columns, matrix))


def _rounding_level(matrix: Array) -> Array:
    return 2 * len(matrix) ** 0.5 * float(jnp.finfo(matrix.dtype).eps) * jnp.diagonal(matrix)


def _cholesky_by_columns(matrix: Array) -> Array:
    size, noise = len(matrix), _rounding_level(matrix)

    def eliminate(rest: Array, j: Any) -> tuple[Array, Array]:
        dropped = rest[j, j] <= noise[j]
        pivot = jnp.sqrt(jnp.where(dropped, 1, rest[j, j]))
        column = jnp.where(dropped | (jnp.arange(size) < j), 0, ratio(rest[j], pivot))
        return rest - outer(column, column), column

    if size > UNROLLED_SIZE:
        return lax.scan(eliminate, matrix, jnp.arange(size))[1].T
    columns = []
    for j in range(size):
        matrix, column = eliminate(matrix, j)
        columns.append(column)
    return jnp.stack(columns, axis=1)


def stack_roots(*roots: Array) -> Cholesky:
    """The factor of Σ root · rootᵀ, by QR, which never squares a condition number."""
    upper = jnp.linalg.qr(jnp.hstack(roots).T, mode="r")
    return Cholesky(upper.T * jnp.where(jnp.diagonal(upper) < 0, -1, 1).astype(upper.dtype)[None])


def shrink(covariance: Array, precision: Array) -> tuple[Float[Array, "d d"], Float[Array, ""]]:
    """(covariance⁻¹ + precision)⁻¹ and log det(I + covariance · precision). Either may be singular."""
    root = cholesky(covariance).lower
    inner = cholesky(identity_like(root) + sandwich(root.T, precision))
    half = inner.whiten(root.T)
    return symmetrise(dot(half.T, half)), inner.log_det


@jax.custom_jvp
def symmetric_root(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The symmetric square root, differentiable at repeated and zero eigenvalues."""
    values, vectors = jnp.linalg.eigh(matrix)
    return dot(vectors * safe_sqrt(values)[None], vectors.T)


@symmetric_root.defjvp
def _symmetric_root_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # R dR + dR R = dΣ is diagonal in the eigenbasis, and needs no gaps between eigenvalues.
    values, vectors = jnp.linalg.eigh(primals[0])
    roots = safe_sqrt(values)
    sums = roots[:, None] + roots[None]
    rotated = sandwich(vectors.T, tangents[0]) * jnp.where(sums > 0, 1 / jnp.where(sums > 0, sums, 1), 0)
    return symmetric_root(primals[0]), sandwich(vectors, rotated)
