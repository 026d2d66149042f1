"""Variational Bayes for an HMM's parameters."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ...distributions import DirichletCollection, Gamma, GammaShapeRate, convert, kl_divergence
from ...distributions.base import as_key
from ...distributions.checks import positive
from ...numerics.arrays import Numbers, checked_size, is_concrete, unify
from ...numerics.tuning import parallel_in_time
from ..faults import Faults, raise_faults
from ..iteration import Run, minimise
from .chain import (
    Layout,
    Steps,
    as_initial,
    as_layout,
    as_transition,
    build_steps,
    from_choices,
    link,
    parameter_faults,
)
from .emissions import FAMILIES, family_of, state_count
from .observations import as_emission, as_points, missing_as_zeros
from .passes import smooth_chain
from .restarts import Parameters, best_of, random_start, with_counts


class Fit(NamedTuple):
    """The result of `fit`: the restart that reached the lowest free energy."""

    initial: Any
    """q(the first state's probabilities), a `DirichletCollection`."""
    transition: Any
    """q(A[out, in, T1, …]), a `DirichletCollection`."""
    emission: Any
    """A `DirichletCollection` of B[symbol, state], a gamma of Poisson rates, or a `NormalWishart`."""
    free_energy: Float[Array, " max_iterations"]
    """An upper bound on −log p(observations) at each iteration. The last one compares models."""
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


class _Settings(NamedTuple):
    emission: str
    states: int
    symbols: int
    input_sizes: tuple[int, ...]
    restarts: int
    max_iterations: int
    progress: bool


def fit(
    observations: Numbers,
    n_states: int,
    *,
    key: PRNGKeyArray | int,
    emission: str = "categorical",
    n_symbols: int | None = None,
    inputs: Sequence[Numbers] = (),
    input_sizes: Sequence[int] | None = None,
    mask: Numbers = None,
    lengths: Numbers = None,
    initial_prior: Any = 1.0,
    transition_prior: Any = 1.0,
    emission_prior: Any = None,
    start: Parameters | Fit | None = None,
    restarts: int = 5,
    max_iterations: int = 500,
    tolerance: float | None = 1e-7,
    progress: bool = False,
) -> Fit:
    """Learn the parameters by variational Bayes, with q(states) q(initial) q(transition) q(emission).

    Args:
        observations: (T,) or (B, T), or a list of sequences of different lengths; NaN is missing. Gaussian
            ones are (T,), (T, D) or (B, T, D), or (B, T) if `lengths` is given.
        n_states: The number of hidden states.
        key: Seeds the restarts.
        emission: "categorical", "gaussian" or "poisson".
        n_symbols: The number of symbols. By default one more than the largest, which must then be concrete.
        inputs: As in `smooth`.
        input_sizes: How many values each input takes. By default as for `n_symbols`.
        mask: As in `smooth`.
        lengths: As in `smooth`.
        initial_prior: One concentration for all entries, a `DirichletCollection`, or known probabilities.
        transition_prior: Likewise.
        emission_prior: Likewise for symbols; else a gamma or a `NormalWishart`, for all states or for each.
            By default weak, and in the data's own units.
        start: Where to begin, in place of random restarts: `Parameters`, or an earlier fit.
        restarts: The number of random starts. After several, the best is run again with one state emptied.
        max_iterations: The most iterations of each.
        tolerance: Stop when the free energy falls by less than this for each observation. None never stops.
        progress: Whether to show a progress bar.
    """
    if emission not in FAMILIES:
        raise ValueError(f"`emission` must be one of {', '.join(map(repr, FAMILIES))}; got {emission!r}.")
    points, lengths = as_points(observations, FAMILIES[emission], lengths)
    layout = as_layout(inputs, mask, lengths)
    priors = Parameters(
        as_initial(initial_prior),
        as_transition(transition_prior),
        None if emission_prior is None else as_emission(emission_prior, "emission_prior"),
    )
    if emission == "categorical" and n_symbols is None:
        given = getattr(priors.emission, "event_shape", ())
        n_symbols = given[0] if given else _inferred_size(points[..., 0], layout.lengths, layout.mask, "n_symbols")
    if input_sizes is None:
        spans = None if layout.lengths is None else layout.lengths - 1
        input_sizes = priors.transition.event_shape[2:] or [
            _inferred_size(u, spans, None, "input_sizes") for u in layout.inputs
        ]
    settings = _Settings(
        emission,
        checked_size(n_states, "n_states"),
        0 if n_symbols is None else checked_size(n_symbols, "n_symbols"),
        tuple(checked_size(size, "input_sizes") for size in input_sizes or ()),
        checked_size(restarts, "restarts"),
        max_iterations,
        progress,
    )
    start = None if start is None else Parameters(*start[:3])
    return raise_faults(*_fit(settings, (points, priors, start), layout, as_key(key), tolerance))


def _inferred_size(values: Array, lengths: Array | None, mask: Array | None, name: str) -> int:
    if not is_concrete((values, lengths, mask)):
        raise ValueError(f"Pass `{name}`: it sets a shape, so it cannot be read from traced values.")
    host = np.asarray(values)
    used = np.isfinite(host)
    if lengths is not None and lengths.shape == host.shape[:-1]:
        used &= np.arange(host.shape[-1]) < np.asarray(lengths)[..., None]
    if mask is not None and mask.shape in (host.shape, host.shape[-1:]):
        used &= np.asarray(mask) == 1
    return int(np.max(host, initial=0, where=used)) + 1


@functools.partial(jax.jit, static_argnums=0)
def _fit(settings: _Settings, floats: Any, layout: Layout, key: PRNGKeyArray, tolerance: Any) -> tuple[Fit, Faults]:
    given, priors, start = unify(floats)
    if given.shape[-1] > math.prod(given.shape[:-1]):
        raise ValueError(f"`observations` has more dimensions than steps, {given.shape}: time goes along the rows.")
    steps, faults = build_steps(layout, given.shape[:-1], settings.input_sizes)
    points, observed = missing_as_zeros(given, steps.observed)
    steps, count = steps._replace(observed=observed), jnp.sum(observed, dtype=points.dtype)
    priors = _full_priors(priors, settings, points, observed)
    faults |= parameter_faults(priors.initial, priors.transition) | family_of(priors.emission).faults(
        priors.emission, points
    )
    faults["`observations` has no data: every step is missing."] = count == 0
    faults["A prior's concentration must be positive and finite."] = ~jnp.all(
        jnp.array(
            [positive(prior.concentration).all() for prior in priors if isinstance(prior, DirichletCollection)], bool
        )
    )

    def run(parameters: Parameters) -> Run:
        step = functools.partial(_iterate, priors, points, steps)
        enough = None if tolerance is None else jnp.asarray(tolerance, count.dtype) * count
        return minimise(step, parameters, settings.max_iterations, enough, settings.progress)

    if start is None:
        best = best_of(run, functools.partial(random_start, priors, points, steps), priors, key, settings.restarts)
    else:
        if jax.tree.map(jnp.shape, start) != jax.tree.map(jnp.shape, priors):
            raise ValueError(f"`start` must have the classes and shapes of the priors, {priors}; got {start}.")
        best = run(start)
    return Fit._make((*best.state, *best[1:])), faults


def _full_priors(given: Parameters, settings: _Settings, points: Array, observed: Array) -> Parameters:
    """The priors with a concentration for each entry, and an emission prior for each state."""
    states, family, emission = settings.states, FAMILIES[settings.emission], given.emission

    def filled(prior: Any, shape: tuple[int, ...], name: str) -> Any:
        if prior.event_shape not in ((), shape):
            raise ValueError(f"`{name}` must be one number or have shape {shape}; got shape {prior.event_shape}.")
        return prior if prior.event_shape else DirichletCollection(jnp.full(shape, prior.mean))

    if emission is None:
        emission = family.default_prior(points, observed, states, settings.symbols)
    elif family_of(emission) is not family:
        raise ValueError(
            f"`emission_prior` is a {type(emission).__name__}, which is no prior of {settings.emission} emissions."
        )
    elif settings.emission == "categorical":
        emission = filled(emission, (settings.symbols, states), "emission_prior")
    elif state_count(emission) == ():
        emission = jax.tree.map(lambda leaf: jax.lax.broadcast(leaf, (states,)), emission)
    elif state_count(emission) != (states,):
        raise ValueError(f"`emission_prior` must describe one state or {states}; got {emission!r}.")
    return Parameters(
        filled(given.initial, (states,), "initial_prior"),
        filled(given.transition, (states, states, *settings.input_sizes), "transition_prior"),
        convert(emission, GammaShapeRate) if isinstance(emission, Gamma) else emission,
    )


def _iterate(priors: Parameters, points: Array, steps: Steps, current: Parameters) -> tuple[Parameters, Array]:
    """Update q(states), take the free energy there, and then update the parameters."""
    family, shape = family_of(priors.emission), priors.transition.event_shape
    chain = link(current.initial, current.transition, family.log_likelihoods(current.emission, points), steps)
    evidence, marginals, counts = smooth_chain(chain, parallel_in_time(shape[0]))
    divergence = kl_divergence(current.initial, priors.initial) + kl_divergence(current.transition, priors.transition)
    updated = Parameters(
        with_counts(priors.initial, jnp.sum(marginals[:, 0], 0)),
        with_counts(priors.transition, from_choices(jnp.sum(counts, 0), shape)),
        family.update(priors.emission, points, jnp.where(steps.observed[..., None], marginals, 0)),
    )
    return updated, divergence + family.divergence(current.emission, priors.emission) - jnp.sum(evidence)
