"""Running a flow: one `scan` over its stages, each a coupling and then a permutation.

The scan keeps compile time independent of depth. Points and their normals share the code: every array has
a trailing axis of lanes, one for each point.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from ..numerics.gaussian_maps import curvature_shift
from ..numerics.linalg import einsum
from ..numerics.tuning import UNROLLED_SIZE
from .layers import AdditiveCouplingLayer


class Stage(NamedTuple):
    """A coupling, or None, and the permutation after it."""

    coupling: AdditiveCouplingLayer | None
    order: tuple[int, ...]


class Points(NamedTuple):
    """Points; if wanted, covariances carried by the Jacobian; if wanted, the shift by second derivatives."""

    x: Float[Array, "d lanes"]
    covariance: Float[Array, "d d lanes"] | None = None
    shift: Float[Array, "d lanes"] | None = None


def run(stages: Sequence[Stage], backward: bool, params: Float[Array, " n"], *arrays: Array) -> Points:
    """Carry the `Points` made of `arrays` through all the stages, or back through their inverses."""
    points, dim = Points(*arrays), len(arrays[0])
    kinds = list(dict.fromkeys(stage.coupling for stage in stages))
    sizes = [int(np.prod(stage.coupling.params_shape(dim))) if stage.coupling else 0 for stage in stages]
    rows = [jnp.pad(row, (0, max(sizes) - len(row))) for row in jnp.split(params, np.cumsum(sizes)[:-1])]
    orders = np.array([np.argsort(stage.order) if backward else stage.order for stage in stages], np.int32)
    steps = [functools.partial(_undo if backward else _apply, kind) for kind in kinds]

    def step(points: Points, stage: Any) -> tuple[Points, None]:
        return lax.switch(stage[0], steps, stage[1], stage[2], points), None

    table = (np.array([kinds.index(stage.coupling) for stage in stages], np.int32), jnp.stack(rows), orders)
    x, covariance, shift = lax.scan(step, points, table, reverse=backward)[0]
    return Points(x, None if covariance is None else (covariance + jnp.swapaxes(covariance, 0, 1)) / 2, shift)


def _take(array: Array, index: Array, axis: int = 0) -> Array:
    return array.at[(slice(None),) * axis + (index,)].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _permute(order: Array, points: Points) -> Points:
    x, covariance, shift = jax.tree.map(lambda leaf: _take(leaf, order), points)
    return Points(x, None if covariance is None else _take(covariance, order, 1), shift)


def _blocks(layer: AdditiveCouplingLayer, array: Array) -> Array:
    return array.reshape(-1, layer.partition_dim, *array.shape[1:])


def _own_params(layer: AdditiveCouplingLayer, row: Array, dim: int) -> Array:
    count, size = layer.params_shape(dim)
    return row[: count * size].reshape(count, size)


def _per_lane(function: Callable[..., Any]) -> Callable[..., Any]:
    """Map a function of parameters and one point's arrays over the lanes."""
    return lambda params, *arrays: jax.vmap(functools.partial(function, params), -1, -1)(*arrays)


def _slopes(layer: AdditiveCouplingLayer, params: Array, x: Array) -> Float[Array, "n p p lanes"]:
    return jax.vmap(_per_lane(jax.jacfwd(layer.f, 1)))(params, _blocks(layer, x)[:-1])


def _bend(layer: AdditiveCouplingLayer, params: Array, x: Array, covariance: Array) -> Float[Array, "d lanes"]:
    """What the couplings' second derivatives add to the shift. They see only the diagonal blocks."""
    index = np.arange(len(x)).reshape(-1, layer.partition_dim)[:-1]
    bend = _per_lane(lambda own, block, spread: curvature_shift(functools.partial(layer.f, own), block, spread))
    return _lowered(jax.vmap(bend)(params, _blocks(layer, x)[:-1], covariance[index[:, :, None], index[:, None]]))


def _lowered(blocks: Array) -> Array:
    """The values of f₂, f₃, … in the rows to which they are added."""
    rows = blocks.reshape(-1, *blocks.shape[2:])
    return jnp.pad(rows, [(blocks.shape[1], 0)] + [(0, 0)] * (rows.ndim - 1))


def _times(slope: Float[Array, "p p lanes"], rows: Float[Array, "p m lanes"]) -> Float[Array, "p m lanes"]:
    if len(slope) > UNROLLED_SIZE:
        return einsum("ijl,jml->iml", slope, rows)
    return functools.reduce(jnp.add, (slope[:, j, None] * rows[None, j] for j in range(len(slope))))


def _mix(slopes: Array, order: Array, matrix: Array, axis: int) -> Array:
    """The stage's Jacobian times `matrix`, along its first or second axis."""
    block = slopes.shape[1]
    if block > UNROLLED_SIZE:
        rows = jnp.swapaxes(matrix, 0, axis)
        added = jax.vmap(_times)(slopes, rows.reshape(-1, block, *rows.shape[1:])[:-1])
        return jnp.swapaxes(_take(rows + _lowered(added), order), 0, axis)
    # Gathering the few rows that each result needs fuses with the permutation into one pass.
    weights, source = _take(_lowered(slopes), order), jnp.maximum(order // block - 1, 0) * block
    terms = (jnp.expand_dims(weights[:, j], 1 - axis) * _take(matrix, source + j, axis) for j in range(block))
    return sum(terms, _take(matrix, order, axis))


def _apply(layer: AdditiveCouplingLayer | None, row: Array, order: Array, points: Points) -> Points:
    if layer is None:
        return _permute(order, points)
    x, covariance, shift = points
    params = _own_params(layer, row, len(x))
    y = _take(x + _lowered(jax.vmap(_per_lane(layer.f))(params, _blocks(layer, x)[:-1])), order)
    if covariance is None:
        return Points(y)
    slopes = _slopes(layer, params, x)
    if shift is not None:
        shift = _mix(slopes, order, shift[:, None], 0)[:, 0] + _take(_bend(layer, params, x, covariance), order)
    return Points(y, _mix(slopes, order, _mix(slopes, order, covariance, 0), 1), shift)


def _substitute(coupling: Callable[[Array, Array], Array], each: Array, blocks: Array) -> Array:
    """Solve yₖ = xₖ + coupling(eachₖ, xₖ₋₁) for x, one block after another."""

    def step(previous: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        solved = inputs[1] - coupling(inputs[0], previous)
        return solved, solved

    solved = jnp.concatenate([blocks[:1], lax.scan(step, blocks[0], (each, blocks[1:]))[1]])
    return solved.reshape(-1, *blocks.shape[2:])


def _undo(layer: AdditiveCouplingLayer | None, row: Array, order: Array, points: Points) -> Points:
    y, covariance, shift = points = _permute(order, points)
    if layer is None:
        return points
    params = _own_params(layer, row, len(y))
    x = _substitute(_per_lane(layer.f), params, _blocks(layer, y))
    if covariance is None:
        return Points(x)
    slopes = _slopes(layer, params, x)

    def unmix(matrix: Array) -> Array:
        return _substitute(_times, slopes, _blocks(layer, matrix))

    covariance = unmix(jnp.swapaxes(unmix(covariance), 0, 1))
    if shift is not None:
        shift = unmix((shift - _bend(layer, params, x, covariance))[:, None])[:, 0]
    return Points(x, covariance, shift)
