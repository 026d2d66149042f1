"""Conversion to and from distrax, which is imported on first use."""

import sys
from typing import Any

import jax.numpy as jnp

from ..numerics.arrays import is_concrete
from ..numerics.linalg import cholesky
from .base import Distribution, batched
from .dirichlet import DirichletCollection
from .discrete import Categorical
from .gamma import Gamma, GammaShapeRate
from .mv_normal import MultivariateNormal, MvNormalMeanCovariance
from .normal import NormalMeanVariance, UnivariateNormal
from .point_mass import PointMass


def is_distrax(value: Any, kind: str) -> bool:
    """Whether `value` is an instance of distrax's class `kind`. Nothing is, until distrax is imported."""
    return isinstance(value, getattr(sys.modules.get("distrax"), kind, ()))


def adopt(value: Any, name: str) -> Distribution:
    """`value` as one of this library's distributions."""
    if isinstance(value, Distribution):
        return value
    if is_distrax(value, "Distribution"):
        return from_distrax(value)
    raise ValueError(
        f"{name} must be a distribution; got {type(value).__name__}. "
        "Wrap a known value in PointMass(...), and probabilities in Categorical(...)."
    )


def to_distrax(dist: Distribution) -> Any:
    """The distrax distribution with the same density.

    distrax puts a Dirichlet's categories last, so a `DirichletCollection` has its `out` axis moved there.
    """
    import distrax

    if is_concrete(dist) and isinstance(dist, Distribution) and (defect := dist.defect()):
        raise ValueError(f"distrax cannot hold {dist!r}: {defect}.")
    if isinstance(dist, UnivariateNormal):
        return distrax.Normal(dist.mean, jnp.sqrt(dist.variance))
    if isinstance(dist, MultivariateNormal):
        return distrax.MultivariateNormalTri(dist.mean, _covariance_root(dist))
    if isinstance(dist, Gamma):
        return distrax.Gamma(dist.shape, dist.rate)
    if isinstance(dist, Categorical):
        return distrax.Categorical(logits=dist.logits)
    if isinstance(dist, PointMass):
        point = distrax.Deterministic(dist.value)
        return distrax.Independent(point, dist.value.ndim) if dist.value.ndim else point
    if isinstance(dist, DirichletCollection):
        fibres = distrax.Dirichlet(jnp.moveaxis(dist.concentration, len(dist.batch_shape), -1))
        rank = len(dist.event_shape)
        return distrax.Independent(fibres, rank - 1) if rank > 1 else fibres
    raise ValueError(f"distrax has no family for a {type(dist).__name__}.")


@batched
def _covariance_root(normal: MultivariateNormal) -> Any:
    return cholesky(normal.covariance).lower


def from_distrax(dist: Any) -> Distribution:
    """This library's distribution with the density of a distrax one; the inverse of `to_distrax`."""
    import distrax

    inner, extra = dist, 0
    if isinstance(dist, distrax.Independent):
        inner, extra = dist.distribution, len(dist.event_shape) - len(dist.distribution.event_shape)
    if isinstance(inner, distrax.Deterministic):
        return PointMass(inner.loc)
    if isinstance(inner, distrax.Dirichlet):
        return DirichletCollection(jnp.moveaxis(jnp.asarray(inner.concentration), -1, -1 - extra), extra + 1)
    if isinstance(inner, distrax.Normal) and extra == 1:
        variance = jnp.asarray(inner.variance())
        diagonal = jnp.eye(variance.shape[-1], dtype=variance.dtype)
        return MvNormalMeanCovariance(inner.loc, jnp.einsum("...i,ij->...ij", variance, diagonal))
    if isinstance(dist, distrax.Normal):
        return NormalMeanVariance(dist.loc, dist.variance())
    if isinstance(dist, distrax.MultivariateNormalFromBijector):
        return MvNormalMeanCovariance(dist.mean(), dist.covariance())
    if isinstance(dist, distrax.Gamma):
        return GammaShapeRate(dist.concentration, dist.rate)
    if isinstance(dist, distrax.Categorical):
        return Categorical(logits=dist.logits)
    raise ValueError(
        f"{type(dist).__name__} has no counterpart here. `from_distrax` takes distrax's normals, Gamma, "
        "Categorical, Dirichlet and Deterministic."
    )
