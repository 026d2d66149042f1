"""Variational Bayes for a linear regression, with q(θ) q(γ)."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ...dispatch import message, plate_message
from ...distributions import (
    Gamma,
    GammaShapeRate,
    MultivariateNormal,
    MvNormalMeanPrecisionRoot,
    NormalMeanVariance,
    PointMass,
    convert,
    kl_divergence,
)
from ...distributions.checks import positive
from ...nodes import SoftDot
from ...numerics.arrays import Numbers, unify
from ...numerics.linalg import Cholesky, dot, stack_roots
from ...numerics.safe import LOG_2PI
from ..faults import Faults, raise_faults
from ..iteration import minimise
from ..series import as_distribution
from .statistics import Rows, Statistics, as_design, as_rows, summarise

_PRIOR_WIDTH = 1e3  # θⱼ's standard deviation, in units of rms(y) / rms(xⱼ)
_CLEARLY_APART = 0.03  # of a column's length, outside the span of the columns before it
_PRIOR_SHAPE = 1e-6


class Fit(NamedTuple):
    """The result of `fit` and `posterior`."""

    theta: MvNormalMeanPrecisionRoot
    """q(θ), the coefficients."""
    gamma: GammaShapeRate
    """q(γ), the noise's precision."""
    relevance: GammaShapeRate | None
    """With relevance priors, q(the prior precision of each coefficient). A large mean switches its column off."""
    free_energy: Float[Array, " max_iterations"]
    """An upper bound on −log p(y | x) at each iteration."""
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


def fit(
    x: Any,
    y: Numbers,
    *,
    weights: Numbers = None,
    theta_prior: MultivariateNormal | None = None,
    gamma_prior: Gamma | None = None,
    relevance: bool = False,
    max_iterations: int = 200,
    tolerance: float | None = 1e-9,
    progress: bool = False,
) -> Fit:
    """Learn θ and γ in yₙ ~ N(θᵀxₙ, 1/γ).

    Args:
        x: The whole design matrix (N, d), to which no intercept is added; or a multivariate normal with a batch
            axis of N, for uncertain inputs. A row with NaN in x or y is left out.
        y: (N,).
        weights: The power to which each row counts: 2 is the same as having it twice.
        theta_prior: By default so wide, in the data's own units, that the mean is that of least squares.
        gamma_prior: By default all but uniform in log γ.
        relevance: Whether to learn a prior precision for each column, in place of `theta_prior`.
        max_iterations: The most iterations. None of them reads the data again.
        tolerance: Stop when the free energy falls by less than this. None never stops.
        progress: Whether to show a progress bar.
    """
    priors = _as_priors(theta_prior, gamma_prior, relevance)
    return raise_faults(*_compiled(as_rows(x, y, weights), priors, tolerance, relevance, max_iterations, progress))


def posterior(
    statistics: Statistics,
    *,
    theta_prior: MultivariateNormal | None = None,
    gamma_prior: Gamma | None = None,
    relevance: bool = False,
    max_iterations: int = 200,
    tolerance: float | None = 1e-9,
    progress: bool = False,
) -> Fit:
    """`fit`, on all the rows that `step` has added to `statistics`."""
    priors = _as_priors(theta_prior, gamma_prior, relevance)
    return raise_faults(*_compiled(statistics, priors, tolerance, relevance, max_iterations, progress))


def predict(fit: Fit, x: Any) -> NormalMeanVariance:
    """The mean and variance of y at each row of `x`, with the uncertainty of θ, of x if it has any, and the noise."""
    size = fit.theta.event_shape[0]
    design = as_distribution(x, "x", PointMass | MultivariateNormal) if size > 1 else as_design(x)
    shape = design.batch_shape + design.event_shape
    if len(shape) not in (1, 2) or shape[-1] != size:
        raise ValueError(f"`x` must be one row or several, of {size} columns; got shape {shape}.")
    return _predict(fit.theta, fit.gamma, design)


@jax.jit
def _predict(theta: MultivariateNormal, gamma: Gamma, x: Any) -> NormalMeanVariance:
    theta, gamma, x = unify((theta, gamma, x))

    def row(x: Any) -> NormalMeanVariance:
        y = message(SoftDot, "y", q={"theta": theta, "x": x, "gamma": gamma})
        # That message holds only the noise. The rest is the expected squared error about its mean.
        doubt = 2 * message(SoftDot, "gamma", q={"y": PointMass(y.mean), "theta": theta, "x": x}).rate
        return NormalMeanVariance(y.mean, y.variance + doubt)

    return (jax.vmap(row) if x.mean.ndim == 2 else row)(x)


def _as_priors(theta: Any, gamma: Any, relevance: bool) -> tuple[Any, Any]:
    if relevance and theta is not None:
        raise ValueError("`relevance=True` learns the prior of θ, so leave out `theta_prior`.")
    return (
        None if theta is None else as_distribution(theta, "theta_prior", MultivariateNormal),
        None if gamma is None else as_distribution(gamma, "gamma_prior", Gamma),
    )


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _compiled(
    data: Rows | Statistics, priors: Any, tolerance: Any, relevance: bool, max_iterations: int, progress: bool
) -> tuple[Fit, Faults]:
    data, (theta_prior, gamma_prior) = unify((data, priors))
    (root, count), faults = summarise(data) if isinstance(data, Rows) else (data, {})
    size, eps = len(root) - 1, float(jnp.finfo(root.dtype).eps)
    if theta_prior is not None and theta_prior.batch_shape + theta_prior.event_shape != (size,):
        raise ValueError(f"`theta_prior` must be one normal of length {size}, like a row; got {theta_prior!r}.")
    squares = jnp.sum(root**2, 1) / count
    squares = jnp.where(squares > 0, squares, 1)
    units = squares[-1] / squares[:-1] * _collinearity(root[:-1]) ** 2
    # The rates only keep a perfect fit finite, at the rounding of the data.
    gamma_prior = gamma_prior or GammaShapeRate(_PRIOR_SHAPE, eps**2 * squares[-1])
    relevance_prior = GammaShapeRate(_PRIOR_SHAPE, eps**2 * units)
    theta_prior = (
        _independent(1 / (_PRIOR_WIDTH**2 * units))
        if theta_prior is None
        else convert(theta_prior, MvNormalMeanPrecisionRoot)
    )
    rows = {"x": PointMass(root[:-1].T), "y": PointMass(root[-1])}

    def iterate(state: tuple[Any, ...]) -> tuple[tuple[Any, ...], Array]:
        _, gamma, precisions = state
        theta = _update_theta(theta_prior if precisions is None else _independent(precisions.mean), root, gamma.mean)
        misfit = plate_message(SoftDot, "gamma", over=("x", "y"), q={**rows, "theta": theta}).rate
        gamma = GammaShapeRate(gamma_prior.shape + count / 2, gamma_prior.rate + misfit)
        energy = count * (LOG_2PI - gamma.mean_log) / 2 + gamma.mean * misfit + kl_divergence(gamma, gamma_prior)
        if precisions is None:
            return (theta, gamma, None), energy + kl_divergence(theta, theta_prior)
        precisions = GammaShapeRate(
            relevance_prior.shape + 0.5, relevance_prior.rate + (theta.mean**2 + theta.variance) / 2
        )
        doubt = jnp.log(precisions.mean) - precisions.mean_log
        energy += kl_divergence(theta, _independent(precisions.mean)) + jnp.sum(
            doubt / 2 + kl_divergence(precisions, relevance_prior)
        )
        return (theta, gamma, precisions), energy

    # With weak priors, least squares' estimate of the noise is the fixed point already.
    noise = jnp.where(count >= size + 1, root[-1, -1] ** 2 / (count - size) + eps**2 * squares[-1], squares[-1])
    start = (theta_prior, GammaShapeRate(1.0, noise), GammaShapeRate(1.0, units) if relevance else None)
    run = minimise(iterate, unify(start), max_iterations, tolerance, progress)
    faults["There are no data: every row is missing or has a weight of 0."] = count == 0
    faults["`theta_prior` must be proper, with a variance above 0."] = (
        ~positive(jnp.diagonal(theta_prior.root)).all() & jnp.isfinite(root).all()
    )
    return Fit._make((*run.state, *run[1:])), faults


def _collinearity(root: Array) -> Array:
    """A factor for the scale of θ: columns as close as a constant and a timestamp need huge coefficients.

    Columns that are the same to within rounding do not count, since the data cannot tell theirs apart.
    """
    root = jax.lax.stop_gradient(root)
    apart = jnp.abs(jnp.diagonal(root)) / jnp.linalg.norm(root, axis=1)
    resolved = apart > 32 * float(jnp.finfo(root.dtype).eps)
    return _CLEARLY_APART / jnp.min(apart, initial=_CLEARLY_APART, where=resolved)


def _independent(precisions: Array) -> MvNormalMeanPrecisionRoot:
    return MvNormalMeanPrecisionRoot(jnp.zeros_like(precisions), jnp.diag(jnp.sqrt(precisions)))


def _update_theta(prior: MvNormalMeanPrecisionRoot, root: Array, precision: Array) -> MvNormalMeanPrecisionRoot:
    """The prior times the plate's message to θ, by QR on their roots: a precision would lose half the digits."""
    both = stack_roots(jnp.sqrt(precision) * root, jnp.vstack([prior.root, dot(prior.mean, prior.root)])).lower
    return MvNormalMeanPrecisionRoot(Cholesky(both[:-1, :-1]).unwhiten(both[-1, :-1]), both[:-1, :-1])
