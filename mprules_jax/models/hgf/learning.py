"""Learning the filter's parameters by following the gradient of its log evidence."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Bool, Float, Int

from ...distributions import UnivariateNormal
from ...distributions.checks import positive
from ...nodes import GCVMomentMatching
from ...numerics.arrays import Numbers, as_float, unify
from ...numerics.linalg import cholesky, dot
from ..faults import Faults, raise_faults
from ..iteration import minimise
from .inference import Data, as_data, each_series, filter_series
from .online import Parameters, shaped

# The prior's width around the start, in ω and in the logarithms of the others. The data fix little more than
# κ² × top_variance, so κ's prior is the one that decides between those two.
_PRIOR_WIDTH = {"kappa": 1.0, "omega": 10.0, "top_variance": 10.0, "noise_variance": 10.0}
_LONGEST_STEP = 2.0
_HALVINGS = 8


class Fit(NamedTuple):
    """The result of `fit`."""

    kappa: Float[Array, "..."]
    omega: Float[Array, "..."]
    top_variance: Float[Array, ""]
    noise_variance: Float[Array, ""]
    log_evidence: Float[Array, ""]
    """log p(all observations) at those parameters."""
    free_energy: Float[Array, " max_iterations"]
    """What is minimised: −log evidence, plus the weak prior's penalty."""
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]

    @property
    def parameters(self) -> dict[str, Array]:
        """The four parameters, as the keywords of `filter` and `smooth`."""
        return dict(zip(Parameters._fields, self, strict=False))


def fit(
    observations: Numbers,
    *,
    kappa: Numbers = 1.0,
    omega: Numbers = None,
    top_variance: Numbers = 0.01,
    noise_variance: Numbers = None,
    learn: Sequence[str] = Parameters._fields,
    initial: Sequence[UnivariateNormal] | None = None,
    dt: Numbers = None,
    max_iterations: int = 100,
    tolerance: float | None = 1e-3,
    progress: bool = False,
) -> Fit:
    """Maximise the moment-matching filter's log evidence over the parameters named in `learn`.

    The four parameters give the start, and the values of those not learned; `omega` and `noise_variance` start
    from the size of the series' changes by default. A batch shares one set. The data determine κ² × top_variance
    far better than either factor. The fit stops when an iteration gains less than `tolerance` nats.
    """
    learn = (learn,) if isinstance(learn, str) else tuple(learn)
    if not learn or not set(learn) <= set(Parameters._fields):
        raise ValueError(f"`learn` must name some of {Parameters._fields}; got {learn}.")
    values = zip((kappa, omega, top_variance, noise_variance), Parameters._fields, strict=True)
    start = [None if value is None else as_float(value, name) for value, name in values]
    return raise_faults(*_fit((start, as_data(observations, initial, dt)), tolerance, learn, max_iterations, progress))


def _start(given: Sequence[Any], data: Data) -> Parameters:
    kappa, omega, top_variance, noise_variance = given
    changes = jnp.diff(data.y) ** 2
    typical = jnp.exp(jnp.nanmean(jnp.log(jnp.where(changes > 0, changes, jnp.nan))))
    typical = jnp.where(jnp.isnan(typical), jnp.nanvar(data.y), typical)
    typical = jnp.where(typical > 0, typical, 1)
    if omega is None:
        first = jnp.log(typical / (1 if data.dt is None else jnp.mean(data.dt)))
        omega = jnp.append(first, jnp.full(kappa.size - 1, -4, first.dtype)) if kappa.ndim else first
    return Parameters(kappa, omega, top_variance, typical / 2 if noise_variance is None else noise_variance)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _fit(
    floats: Any, tolerance: Any, learn: tuple[str, ...], max_iterations: int, progress: bool
) -> tuple[Fit, Faults]:
    given, data = unify(floats)
    start = _start(given, data)
    start = shaped(start)[0] if start.kappa.ndim or start.omega.ndim else start
    widths, unpack = ravel_pytree({name: jnp.full_like(getattr(start, name), _PRIOR_WIDTH[name]) for name in learn})

    def moved(offset: Array) -> Parameters:
        changes, old = unpack(offset), start._asdict()
        return start._replace(**{n: old[n] + c if n == "omega" else old[n] * jnp.exp(c) for n, c in changes.items()})

    def surprises(offset: Array) -> tuple[Array, Faults]:
        result, faults = each_series(filter_series, moved(offset), data, GCVMomentMatching())
        return result.surprise.ravel(), faults

    def objective(offset: Array) -> tuple[Array, Array]:
        """Its value, and the scoring step, whose curvature is the outer product of the steps' gradients."""
        scores, values = jax.jacfwd(lambda at: (surprises(at)[0],) * 2, has_aux=True)(offset)
        gradient = jnp.sum(scores, 0) + offset / widths**2
        step = -cholesky(dot(scores.T, scores) + jnp.diag(widths**-2)).solve(gradient)
        return jnp.sum(values) + penalty(offset), step * jnp.minimum(1, _LONGEST_STEP / jnp.max(jnp.abs(step)))

    def penalty(offset: Array) -> Array:
        return jnp.sum((offset / widths) ** 2) / 2

    def iterate(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        offset, energy, step = state

        def attempt(trial: tuple[Any, ...]) -> tuple[Any, ...]:
            candidate = offset + step / 2 ** trial[0]
            return trial[0] + 1, candidate, *objective(candidate)

        first = (jnp.zeros_like(energy), *state)
        trial = lax.while_loop(lambda trial: (trial[0] < _HALVINGS) & ~(trial[2] < energy), attempt, first)[1:]
        state = jax.tree.map(functools.partial(jnp.where, trial[1] < energy), trial, state)
        return state, state[1]

    zero = jnp.zeros_like(widths)
    run = minimise(iterate, (zero, jnp.full_like(zero[0], jnp.inf), zero), max_iterations, tolerance, progress)
    offset, energy, _ = run.state
    faults = surprises(zero)[1]
    for name in set(learn) - {"omega"}:
        faults[f"`{name}` cannot be learned from a start of 0."] = ~positive(jnp.abs(getattr(start, name))).all()
    return Fit(*moved(offset), penalty(offset) - energy, *run[1:]), faults
