"""The filter and the smoother of a chain: the fastest pass that is right, and their derivatives."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...numerics.batching import branch
from ...numerics.lanes import by_blocks
from ...numerics.tuning import sequence_group
from . import exact, scaled
from .chain import Chain, Steps


def _fast_or_exact(
    chain: Chain, finish: Callable[[Chain, Array], tuple[Array, ...]], general: Callable[[Chain], tuple[Array, ...]]
) -> Any:
    """For each group of sequences, the evidence and `finish` of the fast forward pass, or else `general`."""

    # The marginals cross the branch flat, or XLA would copy them to the slow side's layout.
    def flat(evidence: Array, marginals: Array, *counts: Array) -> tuple[Array, ...]:
        return evidence, marginals.ravel(), *counts

    def group(logs: Array, steps: Steps) -> tuple[Array, ...]:
        own = chain._replace(logs=logs, steps=steps)
        fast = scaled.forward(own)
        evidence, marginals, *counts = branch(
            fast.reliable, lambda: flat(fast.log_evidence, *finish(own, fast.filtered)), lambda: flat(*general(own))
        )
        return evidence, marginals.reshape(logs.shape), *counts

    return by_blocks(group, (chain.logs, chain.steps), len(chain.logs), sequence_group(*chain.logs.shape))


def _exact_filter(chain: Chain, parallel: bool = False) -> tuple[Array, Array]:
    filtered, evidence = exact.log_filter(chain, parallel)
    return evidence, jnp.where(chain.steps.live[..., None], jnp.exp(filtered), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def filter_chain(chain: Chain, parallel: bool) -> tuple[Float[Array, " b"], Float[Array, "b t k"]]:
    """The log evidence and the filtered marginals."""
    if parallel:
        return _exact_filter(chain, parallel)
    return _fast_or_exact(chain, lambda own, filtered: (scaled.in_time_order(own, filtered),), _exact_filter)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def smooth_chain(chain: Chain, parallel: bool) -> tuple[Array, Array, Array]:
    """The log evidence, the smoothed marginals, and the expected transitions as a stack of matrices."""
    if parallel:
        return exact.smooth(chain, parallel)
    return _fast_or_exact(chain, scaled.backward, exact.smooth)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def chain_evidence(chain: Chain, parallel: bool) -> Float[Array, " b"]:
    """The log evidence alone."""
    return filter_chain(chain, parallel)[0]


def log_filter_chain(chain: Chain, parallel: bool) -> Float[Array, "b t k"]:
    """The logarithms of the filtered marginals, without derivatives."""
    if parallel:
        return exact.log_filter(chain, parallel)[0]
    chain = jax.lax.stop_gradient(chain)
    fast = scaled.forward(chain)
    return branch(
        fast.reliable, lambda: jnp.log(scaled.in_time_order(chain, fast.filtered)), lambda: exact.log_filter(chain)[0]
    )


def _evidence_jvp(parallel: bool, primals: tuple[Chain], tangents: tuple[Chain]) -> tuple[tuple[Array, ...], Array]:
    """The smoother's results, which are the derivatives of the log evidence; and its tangent."""
    smoothed = smooth_chain(*primals, parallel)
    potentials = jax.jvp(lambda chain: chain.potentials, primals, tangents)[1]
    moves = jnp.sum(smoothed[2] * tangents[0].log_tensor[None], (1, 2, 3))
    return smoothed, jnp.sum(smoothed[1] * potentials, (1, 2)) + moves


@chain_evidence.defjvp
def _(parallel: bool, primals: tuple[Chain], tangents: tuple[Chain]) -> tuple[Array, Array]:
    smoothed, change = _evidence_jvp(parallel, primals, tangents)
    return smoothed[0], change


@smooth_chain.defjvp
def _(parallel: bool, primals: tuple[Chain], tangents: tuple[Chain]) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    smoothed, change = _evidence_jvp(parallel, primals, tangents)
    others = jax.jvp(lambda chain: exact.smooth(chain, parallel)[1:], primals, tangents)[1]
    return smoothed, (change, *others)


@filter_chain.defjvp
def _(parallel: bool, primals: tuple[Chain], tangents: tuple[Chain]) -> tuple[tuple[Array, ...], tuple[Array, ...]]:
    smoothed, change = _evidence_jvp(parallel, primals, tangents)
    filtered, other = jax.jvp(lambda chain: _exact_filter(chain, parallel)[1], primals, tangents)
    return (smoothed[0], filtered), (change, other)
