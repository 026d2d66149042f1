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
from ...numerics.tuning import chain_chunks, warm_up_steps
from .chain import Chain, chunked, unchunked
from .lane_algebra import apply_chosen, over_states, tally

_FORWARD_PASSES = 16  # about half of what `exact` would cost


class Forward(NamedTuple):
    """A forward pass. A lane is one chunk of one sequence."""

    filtered: Float[Array, "length k lanes"]
    log_evidence: Float[Array, " b"]
    reliable: Bool[Array, ""]


def _by_lane(array: Array, chunks: int, fill: float = 0) -> Array:
    """(b, t) as (length, lanes)."""
    return chunked(array, chunks, fill).reshape(len(array) * chunks, -1).T


def in_time_order(chain: Chain, filtered: Float[Array, "length k lanes"]) -> Float[Array, "b t k"]:
    """A forward pass's probabilities by sequence, with zeros at the steps that do not exist."""
    return jnp.where(chain.steps.live[..., None], unchunked(filtered.reshape(-1, filtered.shape[-1]).T, chain), 0)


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
        joined = (count > 0) & all_in_batch(jnp.abs(passed - start) <= tolerance * (1 if backward else passed))
        return count + 1, passed, results, joined, all_in_batch(sound)

    start = (0, guess, results, jnp.array(False), jnp.array(True))
    _, _, results, joined, sound = lax.while_loop(lambda s: (s[0] < most) & ~s[3] & s[4], attempt, start)
    return results, joined & sound


def forward(chain: Chain) -> Forward:
    """Filter every sequence."""
    chunks, tensor, dtype = chain_chunks(*chain.logs.shape), jnp.exp(chain.log_tensor), chain.logs.dtype
    live, observed, first = (_by_lane(flags, chunks) for flags in (*chain.steps[:2], chain.steps.first))
    choice, (length, lanes), states = (_by_lane(chain.steps.leaving, chunks, len(tensor)), live.shape, tensor.shape[1])
    logs = chunked(chain.logs, chunks).reshape(lanes, length, states)
    floor = float(jnp.finfo(dtype).tiny) ** (1 / 3)

    def step(t: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        predicted, filtered, evidence = carry
        own = jnp.where(_at(observed, t)[None], _at(logs, t, 1).T, 0)
        own += jnp.where(_at(first, t)[None], chain.log_initial[:, None], 0)
        shift = over_states(jnp.maximum, own)
        # With every prediction above the floor, what underflows here is negligible in all that follows.
        joint = jnp.where(predicted >= floor, predicted, jnp.nan) * jnp.exp(own - shift)
        total = over_states(jnp.add, joint)
        posterior = joint * (1 / total)
        evidence = _put(evidence, t, (jnp.log(total) + shift)[0])
        return apply_chosen(tensor, posterior, _at(choice, t)), _put(filtered, t, posterior), evidence

    def sweep(begin: Any, start: Array, results: tuple[Array, Array]) -> tuple[Array, Any, Array]:
        end, filtered, evidence = lax.fori_loop(begin, length, step, (start, *results))
        return end, (filtered, evidence), jnp.all(end >= floor)

    empty = (jnp.zeros((length, states, lanes), dtype), jnp.zeros((length, lanes), dtype))
    (filtered, each), sound = _settle(sweep, jnp.ones((states, lanes), dtype), empty, length, chunks, False)
    evidence = jnp.sum(jnp.sum(jnp.where(live, each, 0), 0).reshape(-1, chunks), 1)
    return Forward(filtered, evidence, sound & jnp.all(jnp.isfinite(evidence)))


def backward(chain: Chain, filtered: Array) -> tuple[Float[Array, "b t k"], Float[Array, "b choices out in"]]:
    """The marginals and the expected transitions, from a reliable forward pass."""
    tensor, (length, states, lanes), size = jnp.exp(chain.log_tensor), filtered.shape, len(chain.logs)
    chunks, reverse, pairs = lanes // size, jnp.swapaxes(tensor, 1, 2), tally(tensor, size, lanes // size)
    live, choice = _by_lane(chain.steps.live, chunks), _by_lane(chain.steps.leaving, chunks, len(tensor))

    def step(back: Array, carry: tuple[Array, ...]) -> tuple[Array, ...]:
        later, marginals, counts = carry
        t = length - 1 - back
        now, own = _at(filtered, t), _at(choice, t)
        surprise = later / apply_chosen(tensor, now, own)
        marginal = now * apply_chosen(reverse, surprise, own)
        marginal *= 1 / over_states(jnp.add, marginal)
        marginals = _put(marginals, t, jnp.where(_at(live, t)[None], marginal, 0).T, 1)
        return marginal, marginals, pairs.add(counts, surprise, now, own)

    def sweep(begin: Any, start: Array, results: tuple[Array, Array]) -> tuple[Array, Any, Array]:
        end, marginals, counts = lax.fori_loop(begin, length, step, (start, results[0], pairs.zero))
        return end, (marginals, counts), jnp.array(True)

    empty = (jnp.zeros((lanes, length, states), tensor.dtype), pairs.zero)
    guess = jnp.full((states, lanes), 1 / states, tensor.dtype)
    (marginals, counts), _ = _settle(sweep, guess, empty, length, chunks, True)
    return unchunked(marginals, chain), pairs.finish(counts).reshape(size, *tensor.shape) * tensor[None]


_at = functools.partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)


def _put(array: Array, index: Array, row: Array, axis: int = 0) -> Array:
    return lax.dynamic_update_index_in_dim(array, row, index, axis, allow_negative_indices=False)
