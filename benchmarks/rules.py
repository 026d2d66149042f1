"""Single rules under `vmap` against ReactiveMP.jl's recorded times, and the overhead of a call."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import mprules_jax as mp

from . import data
from .contenders.ours import compiled_flow
from .timing import best_seconds, first_call, markdown, seconds

NODES = 10**4
Row = tuple[str, float, Callable[..., Any], Any, Any]
"""A name, ReactiveMP.jl 6.4.1's nanoseconds, a function of (shared, own) inputs, and those two."""


def _scalars(seed: int) -> mp.NormalMeanVariance:
    rng = np.random.default_rng(seed)
    return mp.NormalMeanVariance(rng.normal(size=NODES), rng.uniform(0.2, 2, NODES))


def _vectors(dim: int) -> mp.MvNormalMeanCovariance:
    return jax.jit(mp.MvNormalMeanCovariance)(*data.normals(jnp.result_type(float), NODES, dim))


def _categories(size: int, seed: int = 0) -> mp.Categorical:
    return mp.Categorical(np.random.default_rng(seed).dirichlet(np.ones(size), NODES))


def _tensor(*shape: int) -> mp.PointMass:
    return mp.PointMass(np.moveaxis(np.random.default_rng(0).dirichlet(np.ones(shape[0]), shape[1:]), -1, 0))


def _gcv() -> Iterator[Row]:
    known, y, x, z = {"kappa": mp.PointMass(1.0), "omega": mp.PointMass(-0.5)}, *map(_scalars, range(3))

    def to_z(k: Any, own: Any) -> Any:
        return mp.product(own[2], mp.message(mp.GCV, "z", q={"y": own[0], "x": own[1], **k}))

    yield (
        "GCV to y",
        5.3,
        lambda k, own: mp.message(mp.GCV, "y", m={"x": own[0]}, q={"z": own[1], **k}),
        known,
        (x, z),
    )
    yield "GCV to z, times a normal", 272, to_z, known, (y, x, z)
    yield (
        "GCV q(y, x)",
        37,
        lambda k, own: mp.marginal(mp.GCV, "y,x", m=own[0], q={"z": own[1], **k}),
        known,
        ({"y": y, "x": x}, z),
    )


def _softdot() -> Iterator[Row]:
    def to(target: str) -> Callable[..., Any]:
        return lambda shared, own: mp.message(mp.SoftDot, target, q=shared | own)

    for dim, to_theta, to_gamma in ((4, 149, 156), (16, 744, 337), (64, 5845, 3046)):
        x = _vectors(dim)
        theta, gamma = jax.tree.map(lambda leaf: leaf[0], x), mp.GammaShapeRate(3.0, 2.0)
        for label, own in (("x observed", mp.PointMass(x.mean)), ("x normal", x)):
            yield (
                f"SoftDot to θ, d = {dim}, {label}",
                to_theta,
                to("theta"),
                {"gamma": gamma},
                {"y": _scalars(0), "x": own},
            )
            yield (
                f"SoftDot to γ, d = {dim}, {label}",
                to_gamma,
                to("gamma"),
                {"theta": theta},
                {"y": _scalars(0), "x": own},
            )


def _transition() -> Iterator[Row]:
    def to_out(a: Any, m: Any) -> Any:
        return mp.message(mp.DiscreteTransition, "out", m=m, q={"a": a})

    def pair(a: Any, m: Any) -> Any:
        return mp.marginal(mp.DiscreteTransition, "out,in", m=m, q={"a": a})

    for size, julia in ((4, 85), (16, 334), (64, 2081), (256, 34091)):
        yield (f"DiscreteTransition to out, K = {size}", julia, to_out, _tensor(size, size), {"in": _categories(size)})
    learned, both = (
        mp.DirichletCollection(1 + 50 * _tensor(16, 16).value),
        {"in": _categories(16), "out": _categories(16, 1)},
    )
    yield "the same, Dirichlet, K = 16", 6404, to_out, learned, {"in": _categories(16)}
    yield ("the same, 16 × 16 × 4", 1376, to_out, _tensor(16, 16, 4), {"in": _categories(16), "T1": _categories(4)})
    yield "q(out, in), K = 16", 3937, pair, _tensor(16, 16), both
    yield "the same, Dirichlet", 6677, pair, learned, both


def _flow() -> Iterator[Row]:
    def to_out(algorithm: Any, own: Any) -> Any:
        return mp.message(mp.Flow, "out", m={"in": own}, algorithm=algorithm)

    for method, times in ((mp.Linearization(), (594, 3186, 23675)), (mp.Unscented(), (2576, 20516, 325054))):
        for dim, julia in zip((2, 8, 32), times, strict=True):
            algorithm = mp.FlowApproximation(compiled_flow(jnp.result_type(float), dim), method)
            yield f"Flow, {type(method).__name__}, d = {dim}", julia, to_out, algorithm, _vectors(dim)


def _mapped(function: Callable[..., Any], *inputs: Any) -> Callable[[], Any]:
    run = functools.partial(jax.jit(jax.vmap(function, (None, 0))), *inputs)
    jax.block_until_ready(run())
    return run


def _scanned(function: Callable[..., Any], *inputs: Any) -> Callable[[], Any]:
    return functools.partial(
        jax.jit(lambda shared, own: jax.lax.map(functools.partial(function, shared), own)), *inputs
    )


def _in_turns(ours: Callable[[], Any], other: Callable[[], Any], calls: int) -> tuple[float, float]:
    """The medians of our seconds and of the ratio, over many short turns, since the machine's speed drifts."""
    times = np.array([[seconds(run, calls) for run in (ours, other)] for _ in range(101)])
    return np.median(times[:, 0]), np.median(times[:, 0] / times[:, 1])


def _overheads() -> list[list[str]]:
    def widen(k: Any, own: Any) -> tuple[jax.Array, jax.Array]:
        (x, z), kappa, omega = own, k["kappa"].value, k["omega"].value
        return x.mean, x.variance + jnp.exp(kappa * z.mean + omega - kappa**2 * z.variance / 2)

    def advance(a: mp.PointMass, m: Any) -> jax.Array:
        return jax.nn.log_softmax(jnp.log(a.value @ jnp.exp(m["in"].logits)))

    def misfit(shared: Any, own: Any) -> tuple[jax.Array, jax.Array]:
        theta, y, x = shared["theta"], own["y"], own["x"].value
        return jnp.full_like(y.mean, 1.5), ((y.mean - theta.mean @ x) ** 2 + y.variance + x @ theta.covariance @ x) / 2

    by_hand = {
        "GCV to y": widen,
        "DiscreteTransition to out, K = 64": advance,
        "SoftDot to γ, d = 16, x observed": misfit,
    }
    rows, bare, one = [], jax.jit(lambda x: x + 1), jnp.ones(())
    for name, _, rule, shared, own in (
        row for rows in (_gcv, _transition, _softdot) for row in rows() if row[0] in by_hand
    ):
        mapped, scanned = (
            _in_turns(loop(rule, shared, own), loop(by_hand[name], shared, own), 3)[1] for loop in (_mapped, _scanned)
        )
        single = functools.partial(rule, shared, jax.tree.map(lambda leaf: leaf[0], own))
        outside, ratio = _in_turns(single, functools.partial(bare, one), 100)
        rows.append([name, f"{mapped:.2f}×", f"{scanned:.2f}×", f"{outside * 1e6:.0f} µs, {ratio:.1f}×"])
    return rows


def _limits() -> list[list[str]]:
    def plate(x: jax.Array, y: jax.Array) -> Any:
        q = {"x": mp.PointMass(x), "y": mp.PointMass(y), "gamma": mp.PointMass(1.0)}
        return mp.plate_message(mp.SoftDot, "theta", over=("x", "y"), q=q)

    def spread(flow: mp.CompiledFlowModel, normal: Any) -> jax.Array:
        return mp.message(mp.Flow, "out", m={"in": normal}, algorithm=mp.FlowApproximation(flow)).covariance.sum()

    rows = jax.device_put(data.regression(jnp.result_type(float).name, 10**5, 128))
    megabytes = first_call(functools.partial(jax.jit(plate), *rows))[2]
    flow = mp.FlowModel(64, [mp.AdditiveCouplingLayer(mp.PlanarFlow())] * 32, key=0).compile(key=0)
    normal = mp.MvNormalMeanCovariance(np.zeros(64), np.eye(64))
    compiling = first_call(functools.partial(jax.jit(jax.value_and_grad(spread)), flow, normal))[1]
    return [
        ["peak memory of a SoftDot plate, 10⁵ × 128, beyond its data", f"{megabytes:.0f} MB", "1 GB"],
        ["compiling a Flow message and its gradient, 32 layers, d = 64", f"{compiling:.1f} s", "10 s"],
    ]


def report() -> None:
    """Print the tables, in JAX's current default float type."""
    rows, ratios = [], []
    for name, julia, *case in (row for rows in (_gcv, _softdot, _transition, _flow) for row in rows()):
        nanoseconds = best_seconds(_mapped(*case)) / NODES * 1e9
        ratios.append(julia / nanoseconds)
        rows.append(
            [
                name,
                f"{nanoseconds:,.0f}",
                f"{julia:,}",
                f"{ratios[-1]:.1f}×" + " **missed**" * (julia > 30 and ratios[-1] < 2),
            ]
        )
    mean = np.exp(np.mean(np.log(ratios)))
    rows.append(["geometric mean", "", "", f"{mean:.1f}×" + " **missed**" * bool(mean < 10)])
    print(markdown(["rule", "ours, ns", "ReactiveMP, ns", "ratio"], rows), end="\n\n")
    header = [
        "rule",
        "under vmap, against the arithmetic by hand",
        "in a scan, likewise",
        "outside jit, against a bare jit call",
    ]
    print(markdown(header, _overheads()), markdown(["cost", "measured", "limit"], _limits()), sep="\n\n")
