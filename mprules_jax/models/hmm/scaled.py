"""The fast forward and backward passes: scaled probabilities, with many chunks of time side by side.

A chain forgets where it started. So each chunk starts from a guess, warmed up on its neighbour's data, and
all chunks run as the columns of one matrix product. The pass is accepted only if each chunk then ends where
the next began, to rounding; otherwise it is repeated from those ends. `forward` also reports whether any
probability came near underflow. Where it fails, `exact` takes over.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from ...numerics.batching import all_in_batch
from ...numerics.linalg import dot, einsum
from ...numerics.tuning import chain_chunks, warm_up_steps
from .chain import Chain, chunked, leaving

_FORWARD_PASSES = 6


class Forward(NamedTuple):
    """A forward pass. A lane is one chunk of one sequence."""

    filtered: Float[Array, "length k lanes"]
    log_evidence: Float[Array, " b"]
    reliable: Bool[Array, ""]


def _cut(chain: Chain) -> tuple[Chain, int]:
    """The chain with time first and lanes last, and the number of chunks in a sequence."""
    chunks = chain_chunks(*chain.logs.shape)

    def lanes_last(array: Array) -> Array:
        lanes = array.shape[0] * chunks
        return array.reshape(lanes, -1).T.reshape(*array.shape[2:], lanes)

    return Chain(chain.log_tensor, *map(lanes_last, chunked(chain, chunks)[1:])), chunks


def in_time_order(lanes: Float[Array, "length k lanes"], chain: Chain) -> Float[Array, "b t k"]:
    """Undo `_cut`, with zeros at the steps that do not exist."""
    size, steps, states = chain.logs.shape
    return jnp.where(
        chain.live[..., None], lanes.reshape(-1, lanes.shape[-1]).T.reshape(size, -1, states)[:, :steps], 0
    )


def _routed(vectors: Array, choice: Array, choices: int) -> Float[Array, "choices*k lanes"]:
    """Each lane's vector in the block of its choice, so that one product applies each lane's own matrix."""
    chosen = jnp.arange(choices, dtype=choice.dtype)[:, None, None] == choice[None, None]
    return jnp.where(chosen, vectors[None], 0).reshape(-1, vectors.shape[-1])


def _apply(tensor: Array, vectors: Array, choice: Array) -> Float[Array, "k lanes"]:
    """Each lane's matrix times its vector; or ones, where there is no transition."""
    side_by_side = jnp.swapaxes(tensor, 0, 1).reshape(tensor.shape[1], -1)
    routed = vectors if len(tensor) == 1 else _routed(vectors, choice, len(tensor))
    return jnp.where(choice[None] < len(tensor), dot(side_by_side, routed), 1)


def _total(vectors: Array) -> Float[Array, "1 lanes"]:
    return dot(jnp.ones((1, len(vectors)), vectors.dtype), vectors)


def _settle(
    sweep: Callable[[Any, Array, Any], tuple[Array, Any, Array]],
    guess: Array,
    results: Any,
    length: int,
    chunks: int,
    backward: bool,
) -> tuple[Any, Array]:
    """Repeat `end, results, sound = sweep(first step, start, results)` until the chunks join up."""
    if chunks == 1:
        return sweep(0, guess, results)[1:]
    tolerance, most = float(jnp.finfo(guess.dtype).eps) ** 0.75, chunks + 1 if backward else _FORWARD_PASSES

    def attempt(state: tuple[Any, ...]) -> tuple[Any, ...]:
        count, start, results, _, _ = state
        end, results, sound = sweep(jnp.where(count == 0, length - warm_up_steps(length), 0), start, results)
        passed = jnp.roll(end.reshape(len(end), -1, chunks), -1 if backward else 1, axis=2).reshape(end.shape)
        # A prediction is divided by later, so it must agree relatively. A marginal is only ever averaged.
        joined = (count > 0) & all_in_batch(
            jnp.abs(passed - start) <= tolerance * (1 if backward else passed)
        )
        return count + 1, passed, results, joined, all_in_batch(sound)

    start = (0, guess, results, jnp.array(False), jnp.array(True))
    _, _, results, joined, sound = lax.while_loop(lambda s: (s[0] < most) & ~s[3] & s[4], attempt, start)
    return results, joined & sound


def forward(chain: Chain) -> Forward:
    """Filter every sequence."""
    cut, chunks = _cut(chain._replace(choice=leaving(chain)))
    tensor, (length, states, lanes), dtype = jnp.exp(chain.log_tensor), cut.logs.shape, cut.logs.dtype
    shifts = jnp.max(cut.logs, axis=1)
    likelihoods = jnp.exp(cut.logs - shifts[:, None])
    floor = float(jnp.finfo(dtype).tiny) ** (1 / 3)

    def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        predicted, filtered, totals = carry
        # With every prediction above the floor, what underflows here is negligible in all that follows.
        joint = jnp.where(predicted >= floor, predicted, jnp.nan) * _at(likelihoods, t)
        total = _total(joint)
        posterior = joint / total
        return (
            _apply(tensor, posterior, _at(cut.choice, t)),
            _put(filtered, t, posterior),
            _put(totals, t, total[0]),
        )

    def sweep(first: Any, start: Array, results: tuple[Array, Array]) -> tuple[Array, Any, Array]:
        end, filtered, totals = lax.fori_loop(first, length, step, (start, *results))
        return end, (filtered, totals), jnp.all(end >= floor)

    empty = (lax.empty((length, states, lanes), dtype), lax.empty((length, lanes), dtype))
    (filtered, totals), sound = _settle(sweep, jnp.ones((states, lanes), dtype), empty, length, chunks, False)
    evidence = jnp.sum(jnp.sum(jnp.where(cut.live, jnp.log(totals) + shifts, 0), 0).reshape(-1, chunks), 1)
    return Forward(filtered, evidence, sound & jnp.all(jnp.isfinite(evidence)))


def backward(chain: Chain, filtered: Array) -> tuple[Float[Array, "b t k"], Float[Array, "b choices out in"]]:
    """The marginals and the expected transitions, from a reliable forward pass."""
    cut, chunks = _cut(chain._replace(choice=leaving(chain)))
    tensor, (length, states, lanes) = jnp.exp(chain.log_tensor), filtered.shape
    size, choices = lanes // chunks, len(tensor)

    def step(back: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        later, marginals, counts = carry
        t = length - 1 - back
        now, choice = _at(filtered, t), _at(cut.choice, t)
        surprise = later / _apply(tensor, now, choice)
        marginal = now * _apply(jnp.swapaxes(tensor, 1, 2), surprise, choice)
        marginal /= _total(marginal)
        pairs = (_routed(surprise, choice, choices).reshape(-1, size, chunks), now.reshape(-1, size, chunks))
        return marginal, _put(marginals, t, marginal), counts + einsum("ibc,jbc->bij", *pairs)

    def sweep(first: Any, start: Array, results: tuple[Array, Array]) -> tuple[Array, Any, Array]:
        end, *results = lax.fori_loop(first, length, step, (start, results[0], jnp.zeros_like(results[1])))
        return end, tuple(results), jnp.array(True)

    empty = (
        lax.empty(filtered.shape, filtered.dtype),
        jnp.zeros((size, choices * states, states), filtered.dtype),
    )
    guess = jnp.full((states, lanes), 1 / states, filtered.dtype)
    (marginals, counts), _ = _settle(sweep, guess, empty, length, chunks, True)
    return in_time_order(marginals, chain), counts.reshape(size, *tensor.shape) * tensor[None]


_at = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def _put(array: Array, index: Array, row: Array) -> Array:
    return lax.dynamic_update_index_in_dim(array, row, index, 0, allow_negative_indices=False)
