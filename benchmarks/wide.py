"""Public functions through each way of calling them, at a small and a large size that nothing was tuned to."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mprules_jax as mp
from mprules_jax.models import hgf, hmm, regression, state_space

from . import data
from .contenders.ours import compiled_flow
from .timing import best_seconds, markdown, seconds

SMALL, LARGE, COPIES = 53, 20011, 3
Case = tuple[str, Callable[[jax.Array], Any], tuple[int, ...], bool]
"""A name, a function of standard normal data, the shape of one row of them, and whether it has a gradient."""


def _symbols(x: jax.Array) -> jax.Array:
    return jnp.floor(jnp.abs(x) * 2) % 5


def _hmm() -> Iterator[Case]:
    for k in (5, 23):
        initial, dense, _ = jax.device_put(data.hmm(jnp.result_type(float), k, 1))
        onward = np.eye(k) * 0.99 + np.eye(k, k=-1) * 0.01
        for name in ("smooth", "filter", "log_evidence", "viterbi"):
            yield f"hmm.{name}, K = {k}", functools.partial(getattr(hmm, name), initial, dense), (k,), name != "viterbi"
        yield f"hmm.sample_paths, K = {k}", functools.partial(hmm.sample_paths, initial, dense, key=0), (k,), False
        yield (
            f"hmm.log_evidence, left to right, K = {k}",
            functools.partial(hmm.log_evidence, initial, onward / onward.sum(0)),
            (k,),
            True,
        )

        def switched(x: jax.Array, start: Any = initial, tensor: Any = jnp.stack([dense] * 5, -1)) -> Any:  # noqa: B008
            return hmm.smooth(start, tensor, x, inputs=(_symbols(x[1:, 0]),), mask=x[:, 1] < 1, lengths=len(x) - 7)

        yield f"hmm.smooth, inputs, mask and length, K = {k}", switched, (k,), False
    fit = functools.partial(hmm.fit, n_states=5, key=0, restarts=1, max_iterations=10, tolerance=None)
    yield "hmm.fit × 10, categorical", lambda x: fit(_symbols(x), n_symbols=5), (), False
    yield "hmm.fit × 10, Poisson", lambda x: fit(_symbols(x), emission="poisson"), (), False
    yield "hmm.fit × 10, Gaussian, D = 3", functools.partial(fit, emission="gaussian"), (3,), False


def _continuous() -> Iterator[Case]:
    def walked(run: Callable[..., Any], **options: Any) -> Callable[[jax.Array], Any]:
        return lambda x: run(jnp.cumsum(x), **data.HGF | options)

    yield "hgf.filter", walked(hgf.filter), (), True
    yield "hgf.filter, three levels", walked(hgf.filter, omega=[-1, -4]), (), True
    yield "hgf.filter, variational", walked(hgf.filter, algorithm=mp.GCVApproximation()), (), False
    yield "hgf.smooth", walked(hgf.smooth), (), True
    yield "hgf.fit × 5", walked(hgf.fit, max_iterations=5, tolerance=None), (), False
    yield "regression.fit, d = 11", lambda x: regression.fit(x[:, 1:], x[:, 0]), (12,), False
    yield "regression.fit, collinear", lambda x: regression.fit(x[:, 1:] + 1e5, x[:, 0]), (12,), False
    yield "regression.fit, relevance", lambda x: regression.fit(x[:, 1:], x[:, 0], relevance=True), (12,), False
    for d in (3, 7):
        model = {"initial": mp.MvNormalMeanCovariance(np.zeros(d), np.eye(d)), "observation": np.eye(d)}
        model |= {
            "transition_covariance": np.eye(d),
            "observation_covariance": np.eye(d),
            "transition": 0.9 * np.eye(d),
        }
        flow = mp.FlowApproximation(compiled_flow(jnp.result_type(float), d))
        yield f"state_space.filter, d = {d}", functools.partial(state_space.filter, **model), (d,), True
        yield f"state_space.smooth, d = {d}", functools.partial(state_space.smooth, **model), (d,), False
        yield (
            f"state_space.filter, flow, d = {d}",
            functools.partial(state_space.filter, **model | {"observation": flow}),
            (d,),
            True,
        )


def _rules() -> Iterator[Case]:
    def plate(x: jax.Array) -> Any:
        q = {"x": mp.PointMass(x), "y": mp.PointMass(x[:, 0]), "gamma": mp.PointMass(1)}
        return mp.plate_message(mp.SoftDot, "theta", over=("x", "y"), q=q)

    def through(method: Any, target: str) -> Callable[[jax.Array], Any]:
        algorithm, side = (
            mp.FlowApproximation(compiled_flow(jnp.result_type(float), 5), method),
            {"out": "in", "in": "out"},
        )
        each = jax.vmap(lambda m: mp.message(mp.Flow, target, m={side[target]: m}, algorithm=algorithm))
        return lambda x: each(mp.MvNormalMeanCovariance(x, np.eye(5)))

    yield "plate_message to θ, d = 37", plate, (37,), True
    yield "Flow to in, d = 5", through(mp.Linearization(), "in"), (5,), True
    yield "Flow to out, α = 1, d = 5", through(mp.Unscented(alpha=1), "out"), (5,), True


def _ways(
    function: Callable[[jax.Array], Any], x: jax.Array, has_gradient: bool
) -> Iterator[tuple[Callable[[], Any], int]]:
    """Each way to call the function, and how many rows that call takes."""
    copies = jnp.stack([x] * COPIES)
    yield functools.partial(function, x), len(x)
    yield functools.partial(jax.jit(function), x), len(x)
    yield functools.partial(jax.jit(jax.vmap(function)), copies), COPIES * len(x)
    yield functools.partial(jax.jit(functools.partial(jax.lax.map, function)), copies), COPIES * len(x)
    if has_gradient:
        slope = jax.grad(lambda x: sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(function(x))))
        yield functools.partial(jax.jit(slope), x), len(x)


def report(only: str) -> None:
    """Print nanoseconds for each row or step of the large input, and the slowest first call."""
    print(
        markdown(
            [
                "function",
                f"{SMALL} rows, µs",
                "first call, s",
                "plain",
                "jit",
                "vmap",
                "scan",
                "grad",
                "slowest first call, s",
            ],
            [],
        )
    )
    rng = np.random.default_rng(0)
    for name, function, row, has_gradient in (case for cases in (_hmm, _continuous, _rules) for case in cases()):
        if only in name:
            small = functools.partial(function, jnp.asarray(rng.normal(size=(SMALL, *row))))
            first = seconds(small)
            ways = _ways(function, jnp.asarray(rng.normal(size=(LARGE, *row))), has_gradient)
            firsts, times = zip(*((seconds(run), best_seconds(run, 0.05) / rows) for run, rows in ways), strict=True)
            cells = [
                f"{best_seconds(small, 0.05) * 1e6:,.0f}",
                f"{first:.1f}",
                *(f"{time * 1e9:,.0f}" for time in times),
            ]
            print(
                "| " + " | ".join([name, *cells, *["–"] * (not has_gradient), f"{max(firsts):.1f}"]) + " |", flush=True
            )
