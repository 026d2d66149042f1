"""The emission families. The class of the parameters' distribution says which one is meant."""

import abc
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ...distributions import (
    Categorical,
    DirichletCollection,
    Gamma,
    GammaShapeRate,
    MvNormalMeanCovariance,
    PointMass,
    kl_divergence,
)
from ...distributions.checks import tensor_faults
from ...numerics.safe import ratio_or_zero
from ...numerics.special import digamma_rest, log_gamma_rest
from ..faults import Faults
from .chain import in_range
from .normal_wishart import NormalWishart

Points = Float[Array, "b t d"]
Weights = Float[Array, "b t k"]


class Family(abc.ABC):
    """One kind of emission. `points` have zeros where they are missing, and `weights` do too."""

    accepts: Any

    @abc.abstractmethod
    def faults(self, emission: Any, points: Points) -> Faults:
        """Check the shape of the points, and return the checks of their values."""

    @abc.abstractmethod
    def default_prior(self, points: Points, observed: Bool[Array, "b t"], states: int, symbols: int) -> Any:
        """A weak prior, in the data's own units."""

    @abc.abstractmethod
    def log_likelihoods(self, emission: Any, points: Points) -> Weights:
        """E[log p(point | state)]."""

    @abc.abstractmethod
    def update(self, prior: Any, points: Points, weights: Weights) -> Any:
        """The posterior, when each point belongs to each state by its weight."""

    @abc.abstractmethod
    def draw(self, emission: Any, states: Array, key: PRNGKeyArray) -> Array:
        """An observation from each of the states, at the parameters' mean."""

    def divergence(self, emission: Any, prior: Any) -> Array:
        """KL(emission ‖ prior)."""
        return jnp.sum(kl_divergence(emission, prior))

    def guess(self, prior: Any, points: Points, observed: Array, states: int, key: PRNGKeyArray) -> Any:
        """A random start: each state takes the points nearest to a seed, and the seeds are spread out."""
        scaled = ratio_or_zero(points, jnp.sqrt(_moments(points, observed)[1])[None, None])

        def seed(nearest: Array, key: PRNGKeyArray) -> tuple[Array, Array]:
            odds = jnp.where(observed, jnp.log(jnp.clip(nearest, 1e-6, 1e6)), -jnp.inf)
            chosen = jax.random.categorical(key, odds.ravel()) == jnp.arange(odds.size)
            centre = jnp.sum(jnp.where(chosen.reshape(*odds.shape, 1), scaled, 0), (0, 1), keepdims=True)
            distance = jnp.sum((scaled - centre) ** 2, -1)
            return jnp.minimum(nearest, distance), distance

        distances = jax.lax.scan(seed, jnp.full_like(points[..., 0], jnp.inf), jax.random.split(key, states))[1]
        weights = jax.nn.one_hot(jnp.argmin(distances, 0), states, dtype=points.dtype)
        return self.update(prior, points, jnp.where(observed[..., None], weights, 0))


def _moments(points: Points, observed: Array) -> tuple[Array, Array]:
    count = jnp.maximum(jnp.sum(observed, dtype=points.dtype), 1)
    mean = jnp.sum(points, (0, 1)) / count
    return mean, jnp.sum(jnp.where(observed[..., None], points - mean[None, None], 0) ** 2, (0, 1)) / count


class Symbols(Family):
    """Categories, through a matrix B[symbol, state]: a DiscreteTransition with an observed `out`."""

    accepts = DirichletCollection | PointMass

    def faults(self, emission: Any, points: Points) -> Faults:
        size = emission.event_shape[0]
        error = f'Symbols must be whole numbers from 0 to {size - 1}, or NaN. Real values need emission="gaussian".'
        faults = {error: ~in_range(points, size).all()}
        if isinstance(emission, PointMass):
            faults |= {
                f"The emission matrix must be {text}.": bad for text, bad in tensor_faults(emission.value[None]).items()
            }
        return faults

    def default_prior(self, points: Points, observed: Array, states: int, symbols: int) -> DirichletCollection:
        return DirichletCollection(jnp.ones((symbols, states), points.dtype))

    def log_likelihoods(self, emission: Any, points: Points) -> Weights:
        return emission.mean_log.at[points[..., 0].astype(jnp.int32)].get(mode="clip")

    def update(self, prior: Any, points: Points, weights: Weights) -> Any:
        if isinstance(prior, PointMass):
            return prior
        counts = sum_by_index(weights, points[..., 0].astype(jnp.int32), prior.event_shape[0])
        return DirichletCollection(prior.concentration + counts)

    def draw(self, emission: Any, states: Array, key: PRNGKeyArray) -> Array:
        return Categorical(emission.mean.T[states]).sample(seed=key)

    def guess(self, prior: Any, points: Points, observed: Array, states: int, key: PRNGKeyArray) -> Any:
        if isinstance(prior, PointMass):
            return prior
        seen = sum_by_index(
            observed[..., None].astype(points.dtype), points[..., 0].astype(jnp.int32), prior.event_shape[0]
        )
        shares = jax.nn.softmax(jax.random.normal(key, prior.event_shape, points.dtype), 1)
        return DirichletCollection(prior.concentration + seen * shares)


class Counts(Family):
    """Poisson counts, with a gamma on each state's rate."""

    accepts = Gamma

    def faults(self, emission: Any, points: Points) -> Faults:
        return {"Poisson observations must be whole numbers from 0, or NaN.": ~in_range(points, jnp.inf).all()}

    def default_prior(self, points: Points, observed: Array, states: int, symbols: int) -> Gamma:
        mean = jnp.maximum(_moments(points, observed)[0], 1e-3)
        return GammaShapeRate(jnp.full(states, 0.5, points.dtype), 0.5 / mean)

    def log_likelihoods(self, emission: Gamma, points: Points) -> Weights:
        # y log(λ/y) + y − λ, less the rest of log y!, has no large terms to cancel.
        rate, some = emission.mean[None, None], jnp.maximum(points, 1)
        factorial = jnp.where(points > 0, log_gamma_rest(some) + jnp.log(some), 0)
        relative = jnp.where(points > 0, xlogy(some, rate / some) - some * (rate / some - 1), -rate)
        return relative + points * digamma_rest(emission.shape)[None, None] - factorial

    def update(self, prior: Gamma, points: Points, weights: Weights) -> Gamma:
        return GammaShapeRate(prior.shape + jnp.sum(weights * points, (0, 1)), prior.rate + jnp.sum(weights, (0, 1)))

    def draw(self, emission: Gamma, states: Array, key: PRNGKeyArray) -> Array:
        return jax.random.poisson(key, emission.mean[states])


class Gaussians(Family):
    """Normals of one or several dimensions, with a `NormalWishart` on each state's mean and covariance."""

    accepts = NormalWishart

    def faults(self, emission: NormalWishart, points: Points) -> Faults:
        if emission.mean.shape[-1] != points.shape[-1]:
            raise ValueError(
                f"The emissions have {emission.mean.shape[-1]} dimensions, but the observations {points.shape[-1]}."
            )
        return {"Gaussian observations must be finite, or NaN where missing.": ~jnp.isfinite(points).all()}

    def default_prior(self, points: Points, observed: Array, states: int, symbols: int) -> NormalWishart:
        mean, variance = _moments(points, observed)
        variance = jnp.where(variance > 0, variance, jnp.where(mean != 0, mean**2, 1))
        return NormalWishart(mean, jnp.full(states, 0.01, points.dtype), len(mean), jnp.diag(variance) / 100)

    def log_likelihoods(self, emission: NormalWishart, points: Points) -> Weights:
        columns = points.reshape(-1, points.shape[-1]).T
        return jax.lax.map(lambda own: own._expected_log_prob(columns), emission).T.reshape(*points.shape[:2], -1)

    def update(self, prior: NormalWishart, points: Points, weights: Weights) -> NormalWishart:
        columns, rows = points.reshape(-1, points.shape[-1]).T, weights.reshape(-1, weights.shape[-1]).T
        return jax.lax.map(lambda own: own[0]._updated(columns, own[1]), (prior, rows))

    def draw(self, emission: NormalWishart, states: Array, key: PRNGKeyArray) -> Array:
        draws = MvNormalMeanCovariance(emission.mean, emission.covariance).sample(seed=key, sample_shape=len(states))
        chosen = draws[jnp.arange(len(states)), states]
        return chosen[:, 0] if chosen.shape[1] == 1 else chosen

    def divergence(self, emission: NormalWishart, prior: NormalWishart) -> Array:
        return jnp.sum(jax.vmap(NormalWishart._divergence)(emission, prior))


FAMILIES: dict[str, Family] = {"categorical": Symbols(), "poisson": Counts(), "gaussian": Gaussians()}


def family_of(emission: Any) -> Family:
    """The family whose parameters `emission` describes."""
    return next(family for family in FAMILIES.values() if isinstance(emission, family.accepts))


def state_count(emission: Any) -> tuple[int, ...]:
    """The shape that `emission` has along the states: (K,) if it is valid."""
    if isinstance(emission, NormalWishart):
        return emission.count.shape
    return emission.batch_shape + emission.event_shape[1:]


def sum_by_index(values: Weights, index: Array, size: int) -> Float[Array, "size k"]:
    """The sum of the rows that have each index. Short runs are summed first, so that float32 does not stall."""
    steps = index.shape[1]
    run = max(4096, size)

    def sequence(values: Array, index: Array) -> Array:
        slots = jnp.arange(steps, dtype=index.dtype) // run * size + index
        return jax.ops.segment_sum(values, slots, -(-steps // run) * size).reshape(-1, size, values.shape[-1])

    return jnp.sum(jax.vmap(sequence)(values, index), (0, 1))
