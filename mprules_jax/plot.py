"""Plots of results, with matplotlib (the `plot` extra). Each draws on `ax`, or the current axes, and returns it."""

from statistics import NormalDist
from typing import Any

import jax
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from .dispatch import message
from .distributions import MultivariateNormal, Normal
from .nodes import Flow, FlowApproximation
from .numerics.arrays import Numbers


def series(
    normals: Normal,
    time: Numbers = None,
    *,
    component: int = 0,
    level: float = 0.9,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """The means of a series of normals, in a band that holds `level` of each. `component` picks from vectors."""
    ax, mean, deviation = ax or plt.gca(), np.asarray(normals.mean), np.sqrt(normals.variance)
    if len(normals.batch_shape) != 1:
        raise ValueError(f"`normals` must have one batch axis, time; got the batch shape {normals.batch_shape}.")
    if normals.event_shape:
        mean, deviation = mean[:, component], deviation[:, component]
    time, reach = np.arange(len(mean)) if time is None else np.asarray(time), NormalDist().inv_cdf((1 + level) / 2)
    (line,) = ax.plot(time, mean, **style)
    ax.fill_between(time, mean - reach * deviation, mean + reach * deviation, color=line.get_color(), alpha=0.2, lw=0)
    return ax


def states(
    marginals: Numbers, time: Numbers = None, *, labels: list[str] | None = None, ax: Axes | None = None
) -> Axes:
    """State probabilities (T, K), stacked over time."""
    ax, probs = ax or plt.gca(), np.asarray(getattr(marginals, "probs", marginals))
    if probs.ndim != 2:
        raise ValueError(f"`marginals` must be (T, K); got shape {probs.shape}.")
    time = np.arange(len(probs)) if time is None else np.asarray(time)
    ax.stackplot(time, probs.T, labels=labels or [f"state {k}" for k in range(probs.shape[1])], alpha=0.7, step="mid")
    ax.set(ylim=(0, 1), xlim=(time[0], time[-1]), ylabel="probability")
    ax.legend(loc="upper right")
    return ax


def free_energy(fit: Any, *, ax: Axes | None = None, **style: Any) -> Axes:
    """A fit's free energy, over the iterations that it ran."""
    ax, trace = ax or plt.gca(), np.asarray(fit.free_energy)[: int(fit.iterations)]
    ax.plot(np.arange(1, len(trace) + 1), trace, **{"marker": ".", **style})
    ax.set(xlabel="iteration", ylabel="free energy")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax


def flow(
    normal: MultivariateNormal, algorithm: FlowApproximation, *, samples: int = 1500, ax: Axes | None = None
) -> Axes:
    """A two-dimensional normal pushed through a flow: exact samples, under the message's 1σ and 2σ ellipses."""
    if normal.batch_shape + normal.event_shape != (2,):
        raise ValueError(f"`normal` must be a single normal of length 2; got {normal!r}.")
    ax, out = ax or plt.gca(), message(Flow, "out", m={"in": normal}, algorithm=algorithm)
    images = np.asarray(jax.vmap(algorithm.apply)(normal.sample(seed=0, sample_shape=samples)))
    ax.scatter(images[:, 0], images[:, 1], s=4, color="grey", alpha=0.35, lw=0, label="samples")
    angles, (values, vectors) = np.linspace(0, 2 * np.pi, 100), np.linalg.eigh(out.covariance)
    ellipse = vectors * np.sqrt(values.clip(0)) @ np.array([np.cos(angles), np.sin(angles)])
    centre = np.asarray(out.mean)[:, None]
    (line,) = ax.plot(*(centre + ellipse), label=type(algorithm.method).__name__)
    ax.plot(*(centre + 2 * ellipse), color=line.get_color(), ls="--")
    ax.legend(loc="upper left")
    return ax
