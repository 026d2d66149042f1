"""Other forms of the same family."""

import math
from typing import Any, TypeVar, cast

import jax
import jax.numpy as jnp

from ..numerics.arrays import is_concrete
from ..numerics.linalg import cholesky
from ..numerics.safe import ratio_or_zero
from .base import Distribution, batched
from .cluster import FactorizedCluster
from .dirichlet import DirichletCollection
from .discrete import Discrete
from .exponential_linear_quadratic import ExponentialLinearQuadratic, reduced
from .gamma import Gamma, GammaShapeRate, GammaShapeScale
from .interop import adopt
from .mv_normal import (
    MultivariateNormal,
    MvNormalMeanCovariance,
    MvNormalMeanPrecision,
    MvNormalMeanPrecisionRoot,
    MvNormalWeightedMeanPrecision,
)
from .normal import NormalMeanPrecision, NormalMeanVariance, NormalWeightedMeanPrecision, UnivariateNormal

Form = TypeVar("Form", bound=Distribution)

_FORMS: dict[type, tuple[Any, tuple[str, ...]]] = {
    NormalMeanVariance: (UnivariateNormal, ("mean", "variance")),
    NormalMeanPrecision: (UnivariateNormal, ("mean", "precision")),
    NormalWeightedMeanPrecision: (UnivariateNormal, ("weighted_mean", "precision")),
    MvNormalMeanCovariance: (MultivariateNormal, ("mean", "covariance")),
    MvNormalMeanPrecision: (MultivariateNormal, ("mean", "precision")),
    MvNormalWeightedMeanPrecision: (MultivariateNormal, ("weighted_mean", "precision")),
    GammaShapeRate: (Gamma, ("shape", "rate")),
    GammaShapeScale: (Gamma, ("shape", "scale")),
}


def convert(dist: Distribution, cls: type[Form]) -> Form:
    """`dist` as the class `cls` of the same family. An `ExponentialLinearQuadratic` becomes its moments."""
    source: Any = adopt(dist, "dist")
    family, names = _FORMS.get(cls, ((), ()))
    if family is UnivariateNormal:
        source = reduced(source)
    if type(source) is cls:
        return source
    if cls is MvNormalMeanPrecisionRoot and isinstance(source, MultivariateNormal):
        return cast(Form, MvNormalMeanPrecisionRoot(source.mean, _precision_root(source)))
    if not isinstance(source, family):
        target = getattr(cls, "__name__", repr(cls))
        raise ValueError(f"A {type(source).__name__} has no form {target}; `convert` stays within a family.")
    values = [getattr(source, name) for name in names]
    if cls is NormalMeanPrecision and source.stores_precision:
        values[0] = ratio_or_zero(source.weighted_mean, source.precision)
    if cls is MvNormalMeanPrecision:
        values[0] = _mode(source)
    if is_concrete(values) and not all(jnp.isfinite(value).all() for value in values):
        reason = source.defect() or "its variance is 0 in some direction"
        raise ValueError(f"{source!r} cannot be a {cls.__name__}: {reason}.")
    return cls(*values)


@batched
def _precision_root(normal: MultivariateNormal) -> jax.Array:
    return cholesky(normal.precision).lower


@batched
def _mode(normal: MultivariateNormal) -> jax.Array:
    return normal._mode()


def flat_like(dist: Distribution) -> Distribution:
    """The message that says nothing about `dist`'s variable: multiplying by it changes nothing.

    It keeps `dist`'s class where that class can be flat.
    """
    source: Any = adopt(dist, "dist")
    zeros = jnp.zeros(source.batch_shape + source.event_shape, source.dtype)
    if isinstance(source, NormalMeanPrecision | MvNormalMeanPrecision):
        return jax.tree.map(jnp.zeros_like, source)
    if isinstance(source, UnivariateNormal | ExponentialLinearQuadratic):
        return NormalWeightedMeanPrecision(zeros, zeros)
    if isinstance(source, MultivariateNormal):
        return MvNormalWeightedMeanPrecision(zeros, jnp.zeros(zeros.shape + source.event_shape, source.dtype))
    if isinstance(source, Gamma):
        return GammaShapeRate(zeros + 1, zeros)
    if isinstance(source, Discrete):
        return source._with_logits(zeros - math.log(math.prod(source.event_shape)))
    if isinstance(source, DirichletCollection):
        return jax.tree.map(jnp.ones_like, source)
    if isinstance(source, FactorizedCluster):
        return FactorizedCluster({key: flat_like(block) for key, block in source.blocks.items()})
    raise ValueError(
        f"A {type(source).__name__} does not say which family its variable has; "
        "pass a normal, a gamma, a Categorical or a DirichletCollection of the right shape."
    )
