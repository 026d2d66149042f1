"""Comparisons that fail on NaN, and finite differences."""

import json
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import mprules_jax as mp

ROOT = Path(__file__).parent.parent


def reference(name):
    return [json.loads(line) for line in (ROOT / "tests/reference" / f"{name}.jsonl").read_text().splitlines()]


def close(got, expected, rtol=1e-5, atol=0.0):
    """Entry by entry. Shapes must match unless `expected` is a number."""
    got, expected = np.asarray(got, float), np.asarray(expected, float)
    assert expected.ndim == 0 or got.shape == expected.shape
    np.testing.assert_allclose(got, expected, rtol=rtol, atol=atol, equal_nan=False)


def near(got, expected, tolerance, floor=1.0):
    """Within `tolerance` times the largest finite expected entry, or times `floor` if that is larger."""
    expected = np.asarray(expected, float)
    close(got, expected, 0, tolerance * np.max(np.abs(expected), initial=floor, where=np.isfinite(expected)))


def summary(value):
    """Arrays that describe a result whatever its stored form."""
    if isinstance(value, mp.FactorizedCluster):
        return {key: summary(block) for key, block in value.blocks.items()}
    if isinstance(value, mp.Normal):
        singular = isinstance(value, mp.MvNormalWeightedMeanPrecision)
        return [value.weighted_mean, value.precision] if singular else [value.mean, value.covariance]
    if isinstance(value, mp.Gamma):
        return [value.shape, value.rate]
    if isinstance(value, mp.Discrete):
        return [value.probs]
    if isinstance(value, mp.ExponentialLinearQuadratic):
        return [value.a, value.b, value.c, value.d]
    if isinstance(value, tuple | list):
        return [summary(item) for item in value]
    return jax.tree.leaves(value)


def same(got, expected, tolerance=1e-5):
    """Two results describe the same thing."""
    if isinstance(got, mp.FactorizedCluster):
        assert got.blocks.keys() == expected.blocks.keys()
        for key in got.blocks:
            same(got.blocks[key], expected.blocks[key], tolerance)
        return
    if isinstance(got, mp.MultivariateNormal) and isinstance(expected, mp.MvNormalWeightedMeanPrecision):
        got = mp.convert(got, type(expected))
    elif isinstance(got, mp.MvNormalWeightedMeanPrecision):
        got = mp.convert(got, mp.MvNormalMeanCovariance)
    jax.tree.map(lambda a, b: near(a, b, tolerance), summary(got), summary(expected))


def total(result):
    """One number that depends on every entry of a result."""
    leaves = jax.tree.leaves(summary(result))
    return sum(
        jnp.sum(leaf.ravel() * np.cos(np.arange(leaf.size) + i).astype(leaf.dtype)) for i, leaf in enumerate(leaves)
    )


def assert_finite(tree):
    leaves = jax.tree.leaves(tree)
    assert leaves
    assert all(np.isfinite(np.asarray(leaf)).all() for leaf in leaves), tree


def finite_gradient(function, *args):
    """The result of `function`, after checking that it and its gradient are finite."""

    def scored(*args):
        result = function(*args)
        return total(result), result

    (value, result), gradient = jax.jit(jax.value_and_grad(scored, tuple(range(len(args))), has_aux=True))(*args)
    assert_finite((value, gradient))
    return result


def check_gradient(function, args, tolerance=1e-6, step=1e-6):
    """Reverse mode against central differences, along random directions that keep matrices symmetric."""
    both = jax.jit(jax.value_and_grad(lambda args: total(function(*args))))
    gradient, rng = both(args)[1], np.random.default_rng(0)

    def draw(leaf):
        direction = rng.normal(size=np.shape(leaf))
        square = direction.ndim == 2 and direction.shape[0] == direction.shape[1]
        return (direction + direction.T) / 2 if square else direction

    for _ in range(2):
        direction = jax.tree.map(draw, args)
        ends = [both(jax.tree.map(lambda x, d, h=h: np.asarray(x) + h * d, args, direction))[0] for h in (step, -step)]
        slope = sum(map(np.vdot, jax.tree.leaves(gradient), jax.tree.leaves(direction)))
        near(slope, (ends[0] - ends[1]) / (2 * step), tolerance)


def random_covariance(rng, size):
    root = rng.normal(size=(size, size))
    return root @ root.T / size + 0.3 * np.eye(size)


def random_tensor(rng, *shape):
    """A[out, ...], whose fibres sum to 1."""
    return np.moveaxis(rng.dirichlet(np.ones(shape[0]), shape[1:]), -1, 0)


def random_flow(dim, layers=2, seed=0, coupling=None, partition_dim=1):
    kinds = [coupling] if coupling else [mp.PlanarFlow(), mp.RadialFlow()]
    stack = [mp.AdditiveCouplingLayer(kinds[i % len(kinds)], partition_dim) for i in range(layers)]
    model = mp.FlowModel(dim, stack, key=seed if dim > 2 else None)
    return model.compile(np.random.default_rng(seed).uniform(0.3, 1.0, model.nr_params))
