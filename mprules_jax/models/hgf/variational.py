"""One step under the variational rules, with q(each level and its previous value) apart from the others."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from ...dispatch import marginal, message
from ...distributions import NormalMeanVariance, NormalWeightedMeanPrecision, PointMass, marginalize, product
from ...nodes import GCV, GCVApproximation
from ...numerics.linalg import solve

_MAX_SWEEPS = 500


def refine(algorithm: GCVApproximation, parameters: Any, before: Any, y: Array, start: Any) -> Any:
    """The levels at the rules' fixed point, reached from `start`."""

    def pack(upper: Any) -> Array:
        return jnp.stack([value for level in upper for value in (level.mean, jnp.log(level.variance))])

    def levels(packed: Array, parameters: Any, before: Any, y: Array) -> tuple[NormalMeanVariance, ...]:
        upper = [NormalMeanVariance(mean, jnp.exp(log_variance)) for mean, log_variance in packed.reshape(-1, 2)]
        return _sweep(algorithm, parameters, before, y, upper)

    def again(packed: Array, *inputs: Any) -> Array:
        return pack(levels(packed, *inputs)[1:])

    inputs = (parameters, before, y)
    fixed, tolerance = lax.stop_gradient(inputs), 10 * float(jnp.finfo(y.dtype).eps) ** 0.75

    def iterate(state: tuple[Array, Array, Any]) -> tuple[Array, Array, Any]:
        packed = again(state[0], *fixed)
        return packed, jnp.max(jnp.abs(packed - state[0])), state[2] + 1

    first = (lax.stop_gradient(pack(start[1:])), jnp.full_like(y, jnp.inf), 0)
    packed = lax.while_loop(lambda state: (state[1] > tolerance) & (state[2] < _MAX_SWEEPS), iterate, first)[0]
    # The implicit function theorem gives the fixed point's derivative without unrolling the sweeps.
    slope, moved = jax.jacfwd(again)(packed, *fixed), again(packed, *inputs)
    packed += solve(jnp.eye(len(packed), dtype=y.dtype) - slope, moved - lax.stop_gradient(moved))
    return levels(packed, *inputs)


def _sweep(algorithm: GCVApproximation, parameters: Any, before: Any, y: Array, upper: list[Any]) -> tuple[Any, ...]:
    """Update every level once, from the bottom up."""
    known = [
        {"kappa": PointMass(k), "omega": PointMass(w)} for k, w in zip(parameters.kappa, parameters.omega, strict=True)
    ]
    send = functools.partial(message, GCV, algorithm=algorithm)
    upward, updated = NormalMeanVariance(y, parameters.noise_variance), []
    for link, own in enumerate(known):
        joint = marginal(
            GCV, "y,x", m={"y": upward, "x": before[link]}, q={"z": upper[link], **own}, algorithm=algorithm
        )
        if link + 1 < len(known):
            prior = send("y", m={"x": before[link + 1]}, q={"z": upper[link + 1], **known[link + 1]})
        else:
            prior = message(
                NormalMeanVariance, "out", m={"mean": before[-1]}, q={"variance": PointMass(parameters.top_variance)}
            )
        posterior = product(prior, send("z", q={"y,x": joint, **own}))
        updated += [marginalize(joint, "y,x", keep="y"), posterior] if link == 0 else [posterior]
        # posterior ÷ prior. The message to z is log-concave, so only rounding can make the precision negative.
        precision = jnp.maximum(posterior.precision - prior.precision, 0)
        upward = NormalWeightedMeanPrecision(
            precision * posterior.mean + prior.precision * (posterior.mean - prior.mean), precision
        )
    return tuple(updated)
