"""Forward and backward passes in logarithms: right for any tensor, and differentiable as they stand.

With more than one chunk they are parallel in time. Each chunk is summarised by how it maps the state on one
side to the other, `associative_scan` composes those maps, and all chunks then run side by side.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ...numerics.linalg import einsum
from ...numerics.safe import add_compensated, log_normalise, logsumexp, peak
from .chain import Chain, chunked, unchunked


def with_restart(log_tensor: Array) -> Float[Array, "choices+1 out in"]:
    """The stack of log matrices, and one of zeros for the steps that have no transition into them."""
    return jnp.pad(log_tensor, ((0, 1), (0, 0), (0, 0)))


def chunk_count(chain: Chain, parallel: bool) -> int:
    """About √T chunks, but never so many that composing their summaries, K³ each, outgrows the T × K data."""
    _, steps, states = chain.logs.shape
    return max(min(4 * math.isqrt(steps), steps // states**2), 1) if parallel else 1


def _filter_chunk(table: Array, start: Array, logs: Array, choice: Array) -> tuple[Array, Array]:
    @jax.checkpoint
    def step(before: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        shift = peak(inputs[0])  # taken off first, so that large log-likelihoods cost no digits
        after, evidence = log_normalise(logsumexp(table[inputs[1]] + before[None], 1) + (inputs[0] - shift))
        return after, jnp.append(after, evidence + shift)

    packed = lax.scan(step, start, (logs, choice))[1]
    return packed[:, :-1], packed[:, -1]


def _filter_sequence(table: Array, logs: Array, choice: Array) -> tuple[Array, Array]:
    chunks, _, states = logs.shape
    run, uniform = (functools.partial(_filter_chunk, table), jnp.full((1, states), -math.log(states), logs.dtype))
    if chunks == 1:
        return jax.tree.map(lambda leaf: leaf[None], run(uniform[0], logs[0], choice[0]))

    def summary(logs: Array, choice: Array) -> Array:
        def step(transfer: Array, inputs: tuple[Array, Array]) -> tuple[Array, None]:
            return compose(transfer, table[inputs[1]] + (inputs[0] - peak(inputs[0]))[:, None]), None

        return lax.scan(jax.checkpoint(step), jnp.log(jnp.eye(states, dtype=logs.dtype)), (logs, choice))[0]

    def compose(earlier: Array, later: Array) -> Array:
        both = logsumexp(later[:, :, None] + earlier[None], 1)
        return both - peak(both)

    # The first step has no transition, so every column of a summary from the start is the filter there.
    ends = lax.associative_scan(jax.vmap(compose), jax.vmap(summary)(logs, choice))[:-1, :, 0]
    return jax.vmap(run)(jnp.concatenate([uniform, log_normalise(ends, -1)[0]]), logs, choice)


def log_filter(chain: Chain, parallel: bool = False) -> tuple[Float[Array, "b t k"], Float[Array, " b"]]:
    """The log of p(state t | observations up to t), and each sequence's log evidence."""
    chunks, table = chunk_count(chain, parallel), with_restart(chain.log_tensor)
    choice = chunked(chain.steps.choice, chunks, len(chain.log_tensor))
    filtered, evidence = jax.vmap(_filter_sequence, (None, 0, 0))(table, chunked(chain.potentials, chunks), choice)
    return unchunked(filtered, chain), jnp.sum(jnp.where(chunked(chain.steps.live, chunks), evidence, 0), (1, 2))


def look_back(table: Array, filtered: Array, choice: Array) -> Float[Array, "out in"]:
    """p(this state | the next state, observations up to now)."""
    logs = table[choice] + filtered[None]
    weights = jnp.exp(logs - peak(logs, 1))
    total = jnp.sum(weights, 1, keepdims=True)
    # A next state that cannot be reached has no weight either, unless the data are impossible.
    return jnp.where(total > 0, weights / jnp.where(total > 0, total, 1), jnp.exp(filtered)[None])


def _smooth_chunk(table: Array, end: Array, filtered: Array, leaving: Array) -> tuple[Array, Array]:
    @jax.checkpoint
    def step(carry: tuple[Array, Array], inputs: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        later, counts = carry
        pair = later[:, None] * look_back(table, *inputs)
        marginal = jnp.sum(pair, 0)
        marginal /= jnp.sum(marginal)
        return (marginal, counts.at[inputs[1]].set(jnp.stack(add_compensated(counts[inputs[1]], pair)))), marginal

    start = (end, jnp.zeros((len(table), 2, *table.shape[1:]), table.dtype))
    (_, counts), marginals = lax.scan(step, start, (filtered, leaving), reverse=True)
    return marginals, counts[:-1, 0]


def _smooth_sequence(table: Array, filtered: Array, leaving: Array) -> tuple[Array, Array]:
    chunks, _, states = filtered.shape
    run, uniform = functools.partial(_smooth_chunk, table), jnp.full((1, states), 1 / states, table.dtype)
    if chunks == 1:
        return run(uniform[0], filtered[0], leaving[0])

    def compose(later: Array, earlier: Array) -> Array:
        return einsum("...ij,...jk->...ik", later, earlier)

    def summary(filtered: Array, leaving: Array) -> Array:
        step = jax.checkpoint(lambda later, inputs: (compose(later, look_back(table, *inputs)), None))
        return lax.scan(step, jnp.eye(states, dtype=table.dtype), (filtered, leaving), reverse=True)[0]

    firsts = lax.associative_scan(compose, jax.vmap(summary)(filtered, leaving), reverse=True)[1:, 0]
    ends = jnp.concatenate([firsts / jnp.sum(firsts, -1, keepdims=True), uniform])
    marginals, counts = jax.vmap(run)(ends, filtered, leaving)
    return marginals, jnp.sum(counts, 0)


def smooth(chain: Chain, parallel: bool = False) -> tuple[Array, Array, Array]:
    """The log evidence, the marginals, and the expected transitions as a stack of matrices."""
    filtered, evidence = log_filter(chain, parallel)
    chunks, table = chunk_count(chain, parallel), with_restart(chain.log_tensor)
    leaving = chunked(chain.steps.leaving, chunks, len(chain.log_tensor))
    marginals, counts = jax.vmap(_smooth_sequence, (None, 0, 0))(table, chunked(filtered, chunks), leaving)
    return evidence, jnp.where(chain.steps.live[..., None], unchunked(marginals, chain), 0), counts
