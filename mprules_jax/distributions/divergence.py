"""The Kullback–Leibler divergence within a family."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..numerics.arrays import unify
from ..numerics.batching import broadcast_call
from ..numerics.special import digamma_rest, log_gamma_rest, log_ratio_excess
from .base import Distribution
from .cluster import FactorizedCluster
from .dirichlet import DirichletCollection
from .discrete import Discrete
from .gamma import Gamma
from .interop import adopt
from .mv_normal import MultivariateNormal
from .normal import UnivariateNormal
from .point_mass import PointMass


def kl_divergence(q: Distribution, p: Distribution) -> Float[Array, "..."]:
    """E_q[log q − log p], for two distributions of one family. Batches broadcast."""
    q, p = adopt(q, "q"), adopt(p, "p")
    if isinstance(q, FactorizedCluster) and isinstance(p, FactorizedCluster) and q.blocks.keys() == p.blocks.keys():
        terms = jnp.broadcast_arrays(*(kl_divergence(q.blocks[key], p.blocks[key]) for key in q.blocks))
        return functools.reduce(jnp.add, terms)
    return _divergence(q, p)


@functools.partial(jax.jit, inline=True)
def _divergence(q: Distribution, p: Distribution) -> Array:
    for family, single in _BY_FAMILY.items():
        if isinstance(q, family) and isinstance(p, family) and q.event_shape == p.event_shape:
            return broadcast_call(single, unify([q, p]), [q.batch_shape, p.batch_shape])
    raise ValueError(f"`kl_divergence` needs two distributions of one family and one shape; got {q!r} and {p!r}.")


def _univariate(q: UnivariateNormal, p: UnivariateNormal) -> Array:
    return (log_ratio_excess(q.variance, p.variance) + (q.mean - p.mean) ** 2 * p.precision) / 2


def _multivariate(q: MultivariateNormal, p: MultivariateNormal) -> Array:
    factor = p._factor()
    # The rows of p's whitening map, along which q's variances add up to the trace term.
    rows = factor.lower.T if p.stores_precision else factor.whiten(jnp.eye(len(factor.lower), dtype=p.dtype))
    return jnp.sum(jax.vmap(q._variance_along)(rows)) / 2 - p._log_prob(q.mean) - q._entropy()


def _shape_terms(a: Array, b: Array) -> Array:
    """The divergence between gammas of equal mean and the shapes a and b."""
    return log_gamma_rest(b) - log_gamma_rest(a) + (a - b) * digamma_rest(a)


def _gamma(q: Gamma, p: Gamma) -> Array:
    return _shape_terms(q.shape, p.shape) + p.shape * log_ratio_excess(q.mean, p.mean)


def _dirichlet(q: DirichletCollection, p: DirichletCollection) -> Array:
    entries = _shape_terms(q.concentration, p.concentration) + p.concentration * log_ratio_excess(q.mean, p.mean)
    return jnp.sum(entries) - jnp.sum(_shape_terms(q.total, p.total))


def _discrete(q: Discrete, p: Discrete) -> Array:
    possible = q.logits > -jnp.inf
    excluded = jnp.any(possible & (p.logits == -jnp.inf))
    gap = jnp.where(possible & (p.logits > -jnp.inf), q.logits - p.logits, 0)
    return jnp.where(excluded, jnp.inf, jnp.sum(q.probs * gap))


def _point(q: PointMass, p: PointMass) -> Array:
    return -p._log_prob(q.value)


_BY_FAMILY: dict[type, Any] = {
    UnivariateNormal: _univariate,
    MultivariateNormal: _multivariate,
    Gamma: _gamma,
    DirichletCollection: _dirichlet,
    Discrete: _discrete,
    PointMass: _point,
}
