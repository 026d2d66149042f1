"""The conjugate distribution of Gaussian emissions' means and covariances."""

import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma
from jaxtyping import Array, Float

from ...distributions import GammaShapeRate, kl_divergence
from ...distributions.base import parameters, require, show
from ...distributions.checks import definite, positive, symmetric
from ...numerics.arrays import Numbers
from ...numerics.linalg import cholesky, dot, identity_like, outer, symmetrise
from ...numerics.safe import LOG_2PI, ratio_or_zero
from ...numerics.special import log_ratio_excess


class NormalWishart(eqx.Module):
    """Precision Λ ~ Wishart(dof, scatter⁻¹), and mean ~ N(`mean`, (count · Λ)⁻¹). A leading axis lists the states.

    It is what `count` observations would say about the mean, and `dof` with the sum of squares `scatter` about
    the covariance.
    """

    mean: Float[Array, "*k d"]
    count: Float[Array, "*k"]
    dof: Float[Array, "*k"]
    scatter: Float[Array, "*k d d"]

    def __init__(self, mean: Numbers, count: Numbers, dof: Numbers, scatter: Numbers) -> None:
        values = parameters(self, mean=(mean, 1), count=(count, 0), dof=(dof, 0), scatter=(scatter, 2))
        self.mean, self.count, self.dof, self.scatter = values
        size = self.mean.shape[-1]
        if self.scatter.shape[-2:] != (size, size):
            raise ValueError(
                f"NormalWishart: `scatter` must be {size} × {size}, like `mean`; got {self.scatter.shape}."
            )
        require(self, "mean", self.mean, np.isfinite, "finite")
        require(self, "count", self.count, positive, "positive and finite")
        require(self, "dof", self.dof, lambda dof: positive(dof - size + 1), f"above {size - 1}")
        require(self, "scatter", self.scatter, lambda s: symmetric(s) & definite(s), "symmetric positive definite")

    @property
    def covariance(self) -> Float[Array, "*k d d"]:
        """The estimate of the emissions' covariance, E[Λ]⁻¹."""
        return self.scatter / self.dof[..., None, None]

    def _bartlett_shapes(self) -> Array:
        """det Λ is a product of independent gammas, with these shapes."""
        return (self.dof - jnp.arange(len(self.mean), dtype=self.dof.dtype)) / 2

    def _expected_log_prob(self, points: Float[Array, "d n"]) -> Float[Array, " n"]:
        size, factor = len(self.mean), cholesky(self.scatter)
        log_det = jnp.sum(digamma(self._bartlett_shapes())) + size * math.log(2) - factor.log_det
        white = dot(factor.whiten(identity_like(self.scatter)), points - self.mean[:, None])
        return (log_det - size * (LOG_2PI + 1 / self.count) - self.dof * jnp.sum(white**2, 0)) / 2

    def _updated(self, points: Float[Array, "d n"], weights: Float[Array, " n"]) -> "NormalWishart":
        total = jnp.sum(weights)
        gap = ratio_or_zero(jnp.sum((points - self.mean[:, None]) * weights[None], 1), total)
        centred, count = points - (self.mean + gap)[:, None], self.count + total
        scatter = symmetrise(dot(centred * weights[None], centred.T)) + self.count * total / count * outer(gap, gap)
        return NormalWishart(self.mean + total / count * gap, count, self.dof + total, self.scatter + scatter)

    def _divergence(self, prior: "NormalWishart") -> Array:
        size, own, other = len(self.mean), cholesky(self.scatter), cholesky(prior.scatter)
        shapes = kl_divergence(*(GammaShapeRate(side._bartlett_shapes(), 1.0) for side in (self, prior)))
        trace = jnp.sum(own.whiten(other.lower) ** 2)
        scales = self.dof * (trace - size) + prior.dof * (own.log_det - other.log_det)
        distance = prior.count * self.dof * jnp.sum(own.whiten(self.mean - prior.mean) ** 2)
        return jnp.sum(shapes) + (scales + size * log_ratio_excess(prior.count, self.count) + distance) / 2

    def __repr__(self) -> str:
        return f"NormalWishart(mean={show(self.mean)}, covariance={show(self.covariance)}, count={show(self.count)})"
