"""The joint normal of a variable and its noisy linear image."""

import math
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.linalg import dot, sandwich
from .base import batched
from .mv_normal import MultivariateNormal, MvNormalMeanCovariance
from .normal import Normal


class MvNormalResidual(MultivariateNormal):
    """A joint normal over (y, x) with y ≈ slope · x, as the marginal rules return it.

    It stores x and the residual given x, y − slope · x ~ N(offset − leak · x, noise), since a covariance or
    precision of (y, x) rounds a small residual away. `gain` is slope − leak, stored because that difference
    cancels when y is well observed. The usual attributes describe (y, x), or (x, y) if `x_first`.
    """

    x: Normal
    slope: Float[Array, "..."]
    gain: Float[Array, "..."]
    leak: Float[Array, "..."]
    offset: Float[Array, "..."]
    noise: Float[Array, "..."]
    x_first: bool = eqx.field(static=True, default=False)
    stores_precision: ClassVar[bool] = False

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.x.batch_shape

    @property
    def sizes(self) -> tuple[int, int]:
        """The lengths of the two members, in order."""
        y, x = (*self.offset.shape[len(self.batch_shape) :], 1)[0], (*self.x.event_shape, 1)[0]
        return (x, y) if self.x_first else (y, x)

    @property
    def event_shape(self) -> tuple[int, ...]:
        return (sum(self.sizes),)

    @property
    @batched
    def mean(self) -> Float[Array, "... d"]:
        """The mean of both members."""
        return self._join(self.offset + dot(self.gain, self.x.mean), self.x.mean)

    @property
    @batched
    def covariance(self) -> Float[Array, "... d d"]:
        """The covariance of both members."""
        inner = self.x.covariance
        return self._join_blocks(self.noise + sandwich(self.gain, inner), dot(self.gain, inner), inner)

    @property
    @batched
    def precision(self) -> Float[Array, "... d d"]:
        """The precision of both members."""
        given = self._given_x().precision
        gain = self.gain.reshape(len(given), -1)
        return self._join_blocks(given, -dot(given, gain), jnp.atleast_2d(self.x.precision) + sandwich(gain.T, given))

    @property
    @batched
    def weighted_mean(self) -> Float[Array, "... d"]:
        """precision · mean."""
        given = self._given_x().weighted_mean
        return self._join(given, jnp.atleast_1d(self.x.weighted_mean) - dot(given, self.gain.reshape(len(given), -1)))

    def defect(self) -> str | None:
        return self.x.defect()

    def _residual(self, slope: Array) -> tuple[Array, Array]:
        """The mean and covariance of y − slope · x, for a single joint."""
        leak = self.leak + (slope.reshape(self.slope.shape) - self.slope)
        return self.offset - dot(leak, self.x.mean), self.noise + sandwich(leak, self.x.covariance)

    def _given_x(self) -> MvNormalMeanCovariance:
        """y − gain · x, which is independent of x."""
        return MvNormalMeanCovariance(jnp.atleast_1d(self.offset), jnp.atleast_2d(self.noise))

    def _join(self, y: Array, x: Array) -> Array:
        return jnp.hstack([x, y] if self.x_first else [y, x])

    def _join_blocks(self, yy: Array, yx: Array, xx: Array) -> Array:
        yy, xx = jnp.atleast_2d(yy, xx)
        yx = yx.reshape(len(yy), len(xx))
        return jnp.block([[xx, yx.T], [yx, yy]] if self.x_first else [[yy, yx], [yx.T, xx]])

    def _log_prob(self, value: Array) -> Array:
        first, second = jnp.split(value, self.sizes[:1])
        x, y = (first, second) if self.x_first else (second, first)
        x = x.reshape(self.x.event_shape)
        return self.x._log_prob(x) + self._given_x()._log_prob(y - dot(self.gain, x))

    def _entropy(self) -> Array:
        return self.x._entropy() + self._given_x()._entropy()

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        def draw(key: PRNGKeyArray) -> Array:
            x_key, y_key = jax.random.split(key)
            x = self.x._sample(x_key, ())
            return self._join(self._given_x()._sample(y_key, ()) + dot(self.gain, x), x)

        keys = jax.random.split(key, math.prod(shape))
        return jax.vmap(draw)(keys).reshape(shape + self.event_shape)

    def _shown(self) -> dict[str, Any]:
        return {"mean": self.mean, "covariance": self.covariance}
