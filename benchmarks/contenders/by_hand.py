"""Flow messages as one would write them in plain JAX."""

import jax
import jax.numpy as jnp

from .. import data
from ..timing import Task


def flow(dtype: str, count: int, dim: int, unscented: bool) -> Task:
    params, orders = data.flow(dtype, dim)

    def forward(params: jax.Array, x: jax.Array) -> jax.Array:
        for (u, w, b), order in zip(params.mT, orders, strict=True):
            x = jnp.concatenate([x[:1], x[1:] + x[:-1] + u * jnp.tanh(w * x[:-1] + b)])[order]
        return x

    def linearised(params: jax.Array, mean: jax.Array, covariance: jax.Array) -> tuple[jax.Array, jax.Array]:
        jacobian = jax.jacfwd(forward, 1)(params, mean)
        return forward(params, mean), jacobian @ covariance @ jacobian.T

    def sigma_points(params: jax.Array, mean: jax.Array, covariance: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Cholesky's is the quickest root. In float32 these sums need a larger α to keep any digits.
        alpha, beta = 1e-3 if dtype == "float64" else 0.05, 2.0
        scale = alpha**2 * dim
        steps = jnp.linalg.cholesky(scale * covariance).T
        images = jax.vmap(forward, (None, 0))(params, jnp.vstack([mean, mean + steps, mean - steps]))
        weights = jnp.full(2 * dim + 1, 1 / (2 * scale), dtype).at[0].set(1 - dim / scale)
        centre = weights @ images
        return centre, ((images - centre).T * weights.at[0].add(1 - alpha**2 + beta)) @ (images - centre)

    every = jax.jit(jax.vmap(sigma_points if unscented else linearised, (None, 0, 0)))
    inputs = jax.device_put((params, *data.normals(dtype, count, dim)))
    return Task(lambda: every(*inputs), lambda result: dict(zip(("mean", "covariance"), result, strict=True)))
