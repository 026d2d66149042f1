"""What a regression keeps of its data: a triangular root of [x | y]ᵀ W [x | y].

Its d + 1 columns send θ the same SoftDot plate message as all the rows, in O(d²) memory.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ...distributions import MultivariateNormal, PointMass
from ...distributions.checks import non_negative
from ...numerics.arrays import Numbers, as_float, checked_size, unify
from ...numerics.batching import branch
from ...numerics.linalg import cholesky, dot, einsum, stack_roots
from ...numerics.safe import add_compensated
from ...numerics.tuning import block_rows
from ..faults import Faults, raise_faults
from ..series import as_distribution


class Statistics(NamedTuple):
    """All that the rows seen so far say."""

    root: Float[Array, "d+1 d+1"]
    weight: Float[Array, ""]
    """The sum of their weights."""


def init(n_columns: int, dtype: Any = float) -> Statistics:
    """The statistics of no data."""
    size = checked_size(n_columns, "n_columns") + 1
    return Statistics(jnp.zeros((size, size), dtype), jnp.zeros((), dtype))


def step(statistics: Statistics, x: Any, y: Numbers, *, weights: Numbers = None) -> Statistics:
    """The statistics with a batch of rows added. The arguments are those of `fit`."""
    return raise_faults(*_step(statistics, as_rows(x, y, weights)))


class Rows(NamedTuple):
    """A batch of data."""

    x: PointMass | MultivariateNormal
    y: Float[Array, " n"]
    weights: Float[Array, " n"] | None


def as_design(x: Any) -> PointMass | MultivariateNormal:
    """The rows of x, known or uncertain. A plain vector is one column."""
    design = as_distribution(x, "x", PointMass | MultivariateNormal)
    return PointMass(design.value[:, None]) if isinstance(design, PointMass) and design.value.ndim == 1 else design


def as_rows(x: Any, y: Numbers, weights: Numbers) -> Rows:
    """The caller's data as arrays, with their shapes checked."""
    design, y = as_design(x), as_float(y, "y")
    y, shape = y[:, 0] if y.shape[1:] == (1,) else y, design.batch_shape + design.event_shape
    if len(shape) != 2 or y.shape != shape[:1] or 0 in shape:
        hint = " Transpose `x`." if y.shape == shape[1:] and 0 not in shape else ""
        raise ValueError(
            f"`x` must be (N, d) and `y` (N,), a row for each of N > 0 cases; got {shape} and {y.shape}.{hint}"
        )
    weights = None if weights is None else as_float(weights, "weights")
    if weights is not None and weights.shape != y.shape:
        raise ValueError(f"`weights` must have one entry for each of the {len(y)} rows; got shape {weights.shape}.")
    return Rows(design, y, weights)


@jax.jit
def _step(statistics: Statistics, rows: Rows) -> tuple[Statistics, Faults]:
    statistics, rows = unify((statistics, rows))
    new, faults = summarise(rows)
    if new.root.shape != statistics.root.shape:
        raise ValueError(
            f"`x` must have {len(statistics.root) - 1} columns, like the rows before; got {len(new.root) - 1}."
        )
    return Statistics(stack_roots(statistics.root, new.root).lower, statistics.weight + new.weight), faults


def summarise(rows: Rows) -> tuple[Statistics, Faults]:
    """The statistics of one batch. Rows with NaN in x or y are left out."""
    x, y, weights = rows.x.mean, rows.y, rows.weights
    # Rows sharded over the devices are reduced where they lie, and only each part's summary moves.
    parts = math.gcd(len(y), jax.device_count())
    split = jax.tree.map(lambda array: array.reshape(parts, -1, *array.shape[1:]), (x, y, weights))
    gram, count = (jnp.sum(total, 0) for total in jax.vmap(_gram)(*split))

    # The Gram matrix squares the condition number. Where that costs too many digits, QR reads the rows again.
    factor = cholesky(gram)
    inflation = jnp.max(jnp.diagonal(factor.inverse()) * jnp.diagonal(gram))
    easy = inflation < float(jnp.finfo(y.dtype).eps) ** -0.5
    root = branch(easy, lambda: factor.lower, lambda: stack_roots(*jax.vmap(_root)(*split)).lower)
    if isinstance(rows.x, MultivariateNormal):
        used = jnp.where(jnp.isnan(y), 0, jnp.ones_like(y) if weights is None else weights)
        doubt = cholesky(einsum("n,nij->ij", used, rows.x.covariance)).lower
        root = stack_roots(root, jnp.pad(doubt, ((0, 1), (0, 0)))).lower
    invalid = jnp.array(False) if weights is None else ~non_negative(weights).all()
    faults = {
        "`weights` must be finite and at least 0.": invalid,
        "`x` and `y` must be finite, or NaN where missing.": ~jnp.isfinite(root).all() & ~invalid,
    }
    return Statistics(root, count), faults


def _fold(add: Callable[..., Any], start: Any, x: Array, y: Array, weights: Array | None) -> Any:
    """Fold `add(total, weighted x, weighted y, the weights)` over blocks of rows, without copying the data."""
    size = min(block_rows(x.shape[1]), len(y))

    def block(index: Array, total: Any) -> Any:
        first = jnp.minimum(index * size, len(y) - size)  # the last block overlaps the one before
        own_x, own_y, weight = jax.tree.map(lambda a: lax.dynamic_slice_in_dim(a, first, size), (x, y, weights))
        weight = jnp.ones_like(own_y) if weight is None else weight
        missing = jnp.any(jnp.isnan(own_x), 1) | jnp.isnan(own_y)
        used, scale = (first + jnp.arange(size) >= index * size) & ~missing & (weight > 0), jnp.sqrt(weight)
        own_x = jnp.where(used[:, None], own_x * scale[:, None], 0)
        return add(total, own_x, jnp.where(used, own_y * scale, 0), jnp.where(used, weight, 0))

    return lax.fori_loop(0, -(-len(y) // size), block, start)


def _gram(x: Array, y: Array, weights: Array | None) -> tuple[Array, Array]:
    # In parts, since joining x and y first takes nearly as long as the product.
    def add(totals: Any, x: Array, y: Array, weight: Array) -> Any:
        return [*map(add_compensated, totals, (dot(x.T, x), dot(y, x), dot(y, y), jnp.sum(weight)))]

    size = x.shape[1]
    zeros = [(jnp.zeros(shape, y.dtype),) * 2 for shape in ((size, size), (size,), (), ())]
    xx, xy, yy, count = (total for total, _ in _fold(add, zeros, x, y, weights))
    return jnp.vstack([jnp.column_stack([xx, xy]), jnp.append(xy, yy)]), count


def _root(x: Array, y: Array, weights: Array | None) -> Array:
    # Each QR rounds the root that it adds to, so blocks join a recent root, which joins the total now and then.
    period, empty = math.isqrt(len(y) // block_rows(x.shape[1])) + 1, init(x.shape[1], y.dtype).root

    def add(state: tuple[Array, Array, Any], x: Array, y: Array, _: Array) -> tuple[Array, Array, Any]:
        total, recent, count = state
        recent = stack_roots(recent, jnp.vstack([x.T, y])).lower
        roots = lax.cond(
            count % period == 0, lambda: (stack_roots(total, recent).lower, empty), lambda: (total, recent)
        )
        return *roots, count + 1

    return stack_roots(*_fold(add, (empty, empty, 1), x, y, weights)[:2]).lower
