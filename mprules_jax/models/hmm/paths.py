"""Whole state paths of one sequence: the most probable one, and draws from the posterior."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ...numerics.safe import peak
from .chain import Chain
from .exact import with_restart


def best_walk(table: Array, scores: Array, choice: Array, reverse: bool = True) -> Int[Array, " t"]:
    """Step by step, the state that maximises its score plus table[choice, the state just chosen]."""

    def step(previous: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        state = lax.argmax(table[inputs[1], previous] + inputs[0], 0, jnp.int32)
        return state, state

    return lax.scan(step, jnp.zeros((), jnp.int32), (scores, choice), reverse=reverse)[1]


def best_paths(chain: Chain) -> tuple[Int[Array, "b t"], Float[Array, " b"]]:
    """Viterbi's paths, which are −1 past a sequence's end, and their joint log probabilities."""
    table = with_restart(chain.log_tensor)
    fixed = lax.stop_gradient(table)
    by_source = jnp.swapaxes(fixed, 1, 2)

    def step(before: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        scores = jnp.max(by_source[inputs[1]] + before[:, None], 0) + inputs[0]
        scores -= peak(scores)
        return scores, scores

    def single(logs: Array, choice: Array, out_of: Array) -> Array:
        scores = lax.scan(step, jnp.zeros_like(logs[0]), (logs - peak(logs, 1), choice))[1]
        return best_walk(fixed, scores, out_of)

    states = jax.vmap(single)(lax.stop_gradient(chain.potentials), chain.steps.choice, chain.steps.leaving)
    moves = table[chain.steps.choice, states, jnp.roll(states, 1, axis=1)]
    return jnp.where(chain.steps.live, states, -1), jnp.sum(
        moves + jnp.take_along_axis(chain.potentials, states[..., None], 2)[..., 0], 1
    )


def draw_paths(chain: Chain, log_filtered: Array, key: PRNGKeyArray) -> Int[Array, "b t"]:
    """One posterior path of each sequence: with Gumbel noise on the filter, the best state is a draw."""
    scores = log_filtered + jax.random.gumbel(key, log_filtered.shape, log_filtered.dtype)
    states = jax.vmap(best_walk, (None, 0, 0))(with_restart(chain.log_tensor), scores, chain.steps.leaving)
    return jnp.where(chain.steps.live, states, -1)
