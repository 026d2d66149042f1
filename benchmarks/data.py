"""Seeded inputs, in NumPy, so that every library gets the same ones."""

from typing import Any

import numpy as np

SYMBOLS, ITERATIONS = 16, 10
HGF = {"kappa": 1.0, "omega": -1.0, "top_variance": 0.01, "noise_variance": 0.001}


def hmm(dtype: str, states: int, steps: int, batch: int = 0) -> tuple[np.ndarray, ...]:
    """The initial probabilities, a sticky A[out, in], and log-likelihoods."""
    rng = np.random.default_rng(0)
    matrix = 0.8 * np.eye(states) + 0.2 * rng.dirichlet(np.ones(states), states).T
    logs = rng.normal(size=(batch, steps, states) if batch else (steps, states)) - 2
    return tuple(array.astype(dtype) for array in (np.full(states, 1 / states), matrix, logs))


def symbols(states: int, steps: int) -> tuple[np.ndarray, ...]:
    """Symbols from an HMM, and the concentrations from which a fit starts: A[out, in] and B[symbol, state]."""
    rng = np.random.default_rng(0)
    path = rng.integers(states, size=steps)[np.maximum.accumulate(np.arange(steps) * (rng.random(steps) < 0.1))]
    cumulative = rng.dirichlet(np.full(SYMBOLS, 0.5), states).cumsum(1)
    observed = (rng.random((steps, 1)) > cumulative[path, :-1]).sum(1)
    transition = 1 + steps / states * (0.7 * np.eye(states) + 0.3 / states)
    return observed, transition, 1 + steps / states * rng.dirichlet(np.ones(SYMBOLS), states).T


def volatile_series(
    steps: int, batch: int = 0, top_variance: float = 0.01, noise_variance: float = 0.001
) -> np.ndarray:
    """The two-level model of `HGF`, with its log-variance reflected at ±4 so that long series stay in range."""
    rng, shape = np.random.default_rng(0), (batch, steps) if batch else (steps,)
    z = np.abs((np.cumsum(rng.normal(0, top_variance**0.5, shape), -1) - 4) % 16 - 8) - 4
    x = np.cumsum(rng.normal(size=shape) * np.exp((z + HGF["omega"]) / 2), -1)
    return x + rng.normal(0, noise_variance**0.5, shape)


def regression(dtype: str, rows: int, columns: int) -> tuple[np.ndarray, np.ndarray]:
    """A design matrix and its responses."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), dtype)
    return x, x @ rng.standard_normal(columns, dtype) + rng.standard_normal(rows, dtype)


def normals(dtype: Any, count: int, dim: int) -> tuple[np.ndarray, np.ndarray]:
    """Means and dense covariances."""
    rng = np.random.default_rng(0)
    root = rng.standard_normal((64, dim, dim), dtype)
    covariances = (root @ root.mT / dim + np.eye(dim, dtype=dtype)) / 10
    return rng.standard_normal((count, dim), dtype), covariances[rng.integers(64, size=count)]


def flow(dtype: Any, dim: int) -> tuple[np.ndarray, list[np.ndarray]]:
    """The planar parameters (layer, coupling, u w b) and the permutations of four layers."""
    rng = np.random.default_rng(0)
    orders = [rng.permutation(dim) if dim > 2 else np.array([1, 0]) for _ in range(4)]
    return rng.normal(0, 0.7, (4, dim - 1, 3)).astype(dtype), orders
