"""How far each HGF's filtered log-variance is from a particle filter's."""

import numpy as np

from . import data
from .jobs import OURS, PYHGF, Contender, Job
from .peers import available, worker
from .timing import markdown

STEPS, PARTICLES = 2000, 5000


def particle_filter(
    y: np.ndarray, kappa: float, omega: float, top_variance: float, noise_variance: float
) -> np.ndarray:
    """E[z | observations so far]. Each particle is a path of z, with a Kalman filter for x."""
    rng, means = np.random.default_rng(1), []
    z, x, variance = rng.normal(size=PARTICLES), np.full(PARTICLES, y[0]), noise_variance + np.exp(omega)
    for value in y:
        z = z + rng.normal(0, top_variance**0.5, PARTICLES)
        total = variance + np.exp(kappa * z + omega) + noise_variance
        logs = -(np.log(total) + (value - x) ** 2 / total) / 2
        weights = np.exp(logs - logs.max())
        weights /= weights.sum()
        means.append(weights @ z)
        x, variance = value - noise_variance * (value - x) / total, noise_variance * (1 - noise_variance / total)
        kept = np.searchsorted(np.cumsum(weights)[:-1], (rng.random() + np.arange(PARTICLES)) / PARTICLES)
        z, x, variance = z[kept], x[kept], variance[kept]
    return np.array(means)


def report(pyhgf: str | None) -> None:
    """Print the RMS distances on calm and volatile series, with little noise and with much."""
    variational, rows = Contender("ours, variational", "ours", {"variational": True}), []
    contenders = [OURS, variational, *available(Job("", "", {}, 0, PYHGF), pyhgf)]
    for top, noise in ((0.01, 0.001), (0.1, 0.001), (0.01, 0.1), (0.1, 0.1)):
        variances = {"top_variance": top, "noise_variance": noise}
        job = Job("accuracy", "volatility", {"steps": STEPS, **variances}, 0, ())
        truth = particle_filter(data.volatile_series(STEPS, **variances), **data.HGF | variances)
        rows.append([str(top), str(noise)])
        for contender in contenders:
            with worker(job, contender, "float64", pyhgf) as (_, answer):
                rows[-1].append(f"{np.sqrt(np.mean((answer['summary']['_z'] - truth) ** 2)):.3f}")
    print(markdown(["top_variance", "noise_variance", *(contender.label for contender in contenders)], rows))
