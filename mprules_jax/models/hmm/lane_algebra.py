"""One step's arithmetic on many lanes at once, where each lane has its own choice of matrix.

Vectors are (states, lanes). A choice one past the last matrix means that there is no transition.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ...numerics.linalg import dot, einsum
from ...numerics.tuning import ROUTED_CHOICES, UNROLLED_STATES


def over_states(combine: Any, vectors: Array) -> Float[Array, "1 lanes"]:
    """Reduce by `jnp.add` or `jnp.maximum`. A few rows are written out, so that they stay in a fused kernel."""
    if len(vectors) <= UNROLLED_STATES:
        return functools.reduce(combine, vectors)[None]
    return (jnp.sum if combine is jnp.add else jnp.max)(vectors, 0, keepdims=True)


def _routed(vectors: Array, choice: Array, choices: int) -> Float[Array, "choices*k lanes"]:
    """Each lane's vector in the block of its choice, so that one product applies each lane's own matrix."""
    chosen = jnp.arange(choices, dtype=choice.dtype)[:, None, None] == choice[None, None]
    return jnp.where(chosen, vectors[None], 0).reshape(-1, vectors.shape[-1])


def apply_chosen(tensor: Array, vectors: Array, choice: Array) -> Float[Array, "k lanes"]:
    """Each lane's matrix times its vector; or ones, where there is no transition."""
    if len(tensor) > ROUTED_CHOICES:
        product = jnp.sum(tensor.at[choice].get(mode="clip") * vectors.T[:, None], 2).T
    else:
        side_by_side = jnp.swapaxes(tensor, 0, 1).reshape(tensor.shape[1], -1)
        routed = vectors if len(tensor) == 1 else _routed(vectors, choice, len(tensor))
        product = dot(side_by_side, routed, UNROLLED_STATES)
    return jnp.where(choice[None] < len(tensor), product, 1)


class Tally(NamedTuple):
    """A running sum of outer products for each sequence and choice.

    `add(total, out, in, choice)` adds one from each lane, and `finish` gives the order (sequence, choice, out, in).
    """

    zero: Array
    add: Callable[[Array, Array, Array, Array], Array]
    finish: Callable[[Array], Array] = jnp.asarray


def tally(tensor: Array, sequences: int, chunks: int) -> Tally:
    """The quickest way to keep that sum."""
    choices, states, _ = tensor.shape
    zeros = functools.partial(jnp.zeros, dtype=tensor.dtype)

    def scatter(total: Array, out: Array, before: Array, choice: Array) -> Array:
        pairs = out.T[:, :, None] * before.T[:, None]
        return total.at[jnp.arange(len(choice), dtype=choice.dtype) // chunks, choice].add(pairs, mode="drop")

    def by_lane(total: Array, out: Array, before: Array, choice: Array) -> Array:
        return total + _routed(out, choice, choices)[:, None] * before[None]

    def by_sequence(total: Array, out: Array, before: Array, choice: Array) -> Array:
        sides = (side.reshape(-1, sequences, chunks) for side in (_routed(out, choice, choices), before))
        return total + einsum("ibc,jbc->bij", *sides)

    if choices > ROUTED_CHOICES:
        return Tally(zeros((sequences, *tensor.shape)), scatter)
    if choices * states > UNROLLED_STATES and chunks > 1:
        return Tally(zeros((sequences, choices * states, states)), by_sequence)
    zero = zeros((choices * states, states, sequences * chunks))
    return Tally(zero, by_lane, lambda total: jnp.sum(total.reshape(-1, sequences, chunks), 2).T)
