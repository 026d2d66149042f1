"""Taking joints apart, and putting their members in another order."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..numerics.linalg import dot, sandwich
from ..numerics.safe import logsumexp, positive_part
from .base import Distribution
from .cluster import FactorizedCluster, members
from .discrete import Categorical, Contingency
from .interop import adopt
from .mv_normal import MultivariateNormal, MvNormalMeanCovariance
from .normal import NormalMeanVariance
from .normal_algebra import from_moments
from .point_mass import PointMass
from .residual_normal import MvNormalResidual


def marginalize(joint: Distribution, key: str, keep: str, sizes: Sequence[int] | None = None) -> Distribution:
    """The marginal of the member `keep`, from a `joint` whose members are named in order by `key`.

    A plain normal longer than its number of members needs their `sizes`. A member of size 1 is a scalar.
    """
    joint, names, kept = adopt(joint, "joint"), members(key), ",".join(members(keep))
    if kept not in names:
        raise ValueError(f"`keep` must be one member of {key!r}; got {keep!r}.")
    if sizes is not None and len(sizes) != len(names):
        raise ValueError(f"`sizes` must have one entry for each member of {key!r}; got {sizes}.")
    position = names.index(kept)
    if isinstance(joint, FactorizedCluster):
        for block_key, block in joint.blocks.items():
            inner = members(block_key)
            if kept in inner and set(inner) <= set(names):
                inner_sizes = sizes and [sizes[names.index(name)] for name in inner]
                return marginalize(block, block_key, keep, inner_sizes)
        raise ValueError(f"The blocks {list(joint.blocks)} do not hold {keep!r} as a member of {key!r}.")
    if len(names) == 1:
        return joint
    if isinstance(joint, MultivariateNormal):
        return _normal_member(joint, key, position, sizes)
    if isinstance(joint, Contingency | PointMass) and len(joint.event_shape) == len(names):
        others = tuple(axis - len(names) for axis in range(len(names)) if axis != position)
        if isinstance(joint, PointMass):
            return PointMass(jnp.sum(joint.value, others))
        return Categorical(logits=logsumexp(joint.logits, others))
    raise ValueError(f"{joint!r} is not a joint of the {len(names)} members {key!r}.")


def _normal_member(joint: MultivariateNormal, key: str, position: int, sizes: Sequence[int] | None) -> Distribution:
    (length,), count = joint.event_shape, len(members(key))
    if isinstance(joint, MvNormalResidual) and count == 2 and sizes is None:
        sizes = joint.sizes
    sizes = [1] * count if sizes is None else sizes
    if sum(sizes) != length or min(sizes) < 1:
        raise ValueError(f"The joint of {key!r} has length {length}: pass `sizes=`, its members' lengths, to match.")
    start = sum(sizes[:position])
    if sizes[position] == 1:
        return NormalMeanVariance(joint.mean[..., start], joint.covariance[..., start, start])
    part = slice(start, start + sizes[position])
    return MvNormalMeanCovariance(joint.mean[..., part], joint.covariance[..., part, part])


def reorder(joint: Distribution, order: Sequence[int], sizes: Sequence[int]) -> Distribution:
    """A single joint with its members in `order`. `sizes` are their present lengths, if it is a normal."""
    if isinstance(joint, Contingency):
        return joint._with_logits(jnp.transpose(joint.logits, order))
    if isinstance(joint, PointMass):
        return PointMass(jnp.transpose(joint.value, order))
    if isinstance(joint, MvNormalResidual) and joint.sizes == tuple(sizes):
        return dataclasses.replace(joint, x_first=not joint.x_first)
    if not isinstance(joint, MultivariateNormal):
        raise ValueError(f"The members of a {type(joint).__name__} cannot be reordered.")
    parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
    index = np.concatenate([parts[member] for member in order])
    return MvNormalMeanCovariance(joint.mean[index], joint.covariance[np.ix_(index, index)])


def pair_moments(joint: MultivariateNormal) -> tuple[Any, Any, Array]:
    """q(y), q(x) and Cov(y, x) of a single joint over a scalar y and x. An x of length 1 is a scalar."""
    mean, covariance = joint.mean, joint.covariance
    x = 1 if len(mean) == 2 else slice(1, None)
    return from_moments(mean[0], covariance[0, 0]), from_moments(mean[x], covariance[x, x]), covariance[0, x]


def residual_moments(joint: MultivariateNormal, slope: Array) -> tuple[Array, Array]:
    """The mean and covariance of y − slope · x under a single joint over (y, x)."""
    y_shape = slope.shape[:-1]
    if isinstance(joint, MvNormalResidual) and not joint.x_first and joint.slope.size == slope.size:
        mean, covariance = joint._residual(slope)
        return mean.reshape(y_shape), covariance.reshape(2 * y_shape)
    unit = jnp.eye(len(slope), dtype=slope.dtype) if y_shape else jnp.ones(1, slope.dtype)
    contrast = jnp.hstack([unit, -slope])
    covariance = sandwich(contrast, joint.covariance)
    return dot(contrast, joint.mean), covariance if y_shape else positive_part(covariance)


def difference(first: Any, second: Any = None, shape: tuple[int, ...] = ()) -> tuple[Array, Array]:
    """The mean and covariance of y − x, from their joint alone or from q(y) and q(x). Both have `shape`."""
    if second is None:
        return residual_moments(first, jnp.eye(*shape, dtype=first.dtype) if shape else jnp.ones((), first.dtype))
    return first.mean - second.mean, first.covariance + second.covariance


def squared_distance(*pair: Any) -> Array:
    """⟨(y − x)²⟩ for scalars, from their joint alone or from q(y) and q(x)."""
    mean, variance = difference(*pair)
    return mean**2 + variance
