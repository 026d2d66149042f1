"""Inference about the states, given the parameters and each step's log-likelihoods."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from ...distributions.base import as_key
from ...numerics.arrays import Numbers, checked_size, unify
from ...numerics.tuning import parallel_in_time
from ..faults import Faults, raise_faults
from ..series import padded
from .chain import Chain, Layout, as_initial, as_layout, as_transition, build_chain, from_choices
from .passes import chain_evidence, filter_chain, log_filter_chain, smooth_chain
from .paths import best_paths, draw_paths


class Filtered(NamedTuple):
    """The result of `filter`."""

    log_evidence: Float[Array, "*b"]
    """log p(all observations)."""
    marginals: Float[Array, "*b t k"]
    """p(state t | observations up to t); 0 past a sequence's end."""


class Smoothed(NamedTuple):
    """The result of `smooth`."""

    log_evidence: Float[Array, "*b"]
    """log p(all observations)."""
    marginals: Float[Array, "*b t k"]
    """p(state t | all observations); 0 past a sequence's end."""
    counts: Float[Array, "..."]
    """The expected number of times that each entry of `transition` was used."""


class Path(NamedTuple):
    """The result of `viterbi`."""

    states: Int[Array, "*b t"]
    """The most probable path; −1 past a sequence's end."""
    log_prob: Float[Array, "*b"]
    """log p(that path, all observations)."""


def smooth(
    initial: Any,
    transition: Any,
    log_likelihoods: Numbers,
    *,
    inputs: Sequence[Numbers] = (),
    mask: Numbers = None,
    lengths: Numbers = None,
    parallel: bool | None = None,
) -> Smoothed:
    """The posterior of every state, and the expected transitions.

    Args:
        initial: The first step's state: probabilities, a `Categorical`, or a fit's `DirichletCollection`.
        transition: An array, `PointMass` or `DirichletCollection` with the axes (out, in, T1, …). A Dirichlet
            enters as exp E[log A], as in variational Bayes.
        log_likelihoods: log p(observation t | state), as (T, K), (B, T, K) or a list of (T, K) arrays of
            different lengths. A row of NaN is a missing observation.
        inputs: For each T axis, T − 1 integers that choose the transitions.
        mask: False where a step has no observation.
        lengths: The length of each padded sequence.
        parallel: Whether to run in parallel over time. By default, on accelerators.
    """
    return _run(_smooth, initial, transition, log_likelihoods, inputs, mask, lengths, parallel)


def filter(
    initial: Any,
    transition: Any,
    log_likelihoods: Numbers,
    *,
    inputs: Sequence[Numbers] = (),
    mask: Numbers = None,
    lengths: Numbers = None,
    parallel: bool | None = None,
) -> Filtered:
    """The posterior of each state given the observations so far. The arguments are those of `smooth`."""
    return _run(_filter, initial, transition, log_likelihoods, inputs, mask, lengths, parallel)


def log_evidence(
    initial: Any,
    transition: Any,
    log_likelihoods: Numbers,
    *,
    inputs: Sequence[Numbers] = (),
    mask: Numbers = None,
    lengths: Numbers = None,
    parallel: bool | None = None,
) -> Float[Array, "*b"]:
    """log p(all observations), whose gradient costs one smoother. The arguments are those of `smooth`."""
    return _run(_evidence, initial, transition, log_likelihoods, inputs, mask, lengths, parallel)


def viterbi(
    initial: Any,
    transition: Any,
    log_likelihoods: Numbers,
    *,
    inputs: Sequence[Numbers] = (),
    mask: Numbers = None,
    lengths: Numbers = None,
) -> Path:
    """The most probable path of states. The arguments are those of `smooth`."""
    return _run(_viterbi, initial, transition, log_likelihoods, inputs, mask, lengths, False)


def sample_paths(
    initial: Any,
    transition: Any,
    log_likelihoods: Numbers,
    *,
    key: PRNGKeyArray | int,
    n_samples: int = 1,
    inputs: Sequence[Numbers] = (),
    mask: Numbers = None,
    lengths: Numbers = None,
) -> Int[Array, "*b n_samples t"]:
    """Paths of states drawn from the posterior. The other arguments are those of `smooth`."""
    keys = jax.random.split(as_key(key), checked_size(n_samples, "n_samples"))
    return _run(_sample, initial, transition, log_likelihoods, inputs, mask, lengths, None, keys)


def _smooth(chain: Chain, shape: tuple[int, ...], parallel: bool) -> Smoothed:
    evidence, marginals, counts = smooth_chain(chain, parallel)
    return Smoothed(evidence, marginals, jax.vmap(lambda own: from_choices(own, shape))(counts))


def _filter(chain: Chain, _: tuple[int, ...], parallel: bool) -> Filtered:
    return Filtered(*filter_chain(chain, parallel))


def _evidence(chain: Chain, _: tuple[int, ...], parallel: bool) -> Array:
    return chain_evidence(chain, parallel)


def _viterbi(chain: Chain, *_: Any) -> Path:
    return Path(*best_paths(chain))


def _sample(chain: Chain, _: tuple[int, ...], parallel: bool, keys: PRNGKeyArray) -> Array:
    draw = functools.partial(draw_paths, chain, log_filter_chain(chain, parallel))
    return jnp.swapaxes(jax.lax.map(draw, keys), 0, 1)


def _run(
    job: Callable[..., Any],
    initial: Any,
    transition: Any,
    log_likelihoods: Numbers,
    inputs: Sequence[Numbers],
    mask: Numbers,
    lengths: Numbers,
    parallel: bool | None,
    *extra: Any,
) -> Any:
    logs, own_lengths = padded(log_likelihoods, "log_likelihoods")
    layout = as_layout(inputs, mask, own_lengths if lengths is None else lengths)
    return raise_faults(
        *_compiled(job, parallel, (as_initial(initial), as_transition(transition), logs), layout, *extra)
    )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _compiled(
    job: Callable[..., Any], parallel: bool | None, model: Any, layout: Layout, *extra: Any
) -> tuple[Any, Faults]:
    initial, transition, logs = unify(model)
    chain, faults = build_chain(initial, transition, logs, layout)
    parallel = parallel_in_time(logs.shape[-1]) if parallel is None else parallel
    result = job(chain, transition.event_shape, parallel, *extra)
    return result if logs.ndim == 3 else jax.tree.map(lambda leaf: leaf[0], result), faults
