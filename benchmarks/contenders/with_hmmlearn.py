"""hmmlearn's scaling kernels, called directly, and its variational fit. They work in float64 only."""

from typing import Any

import numpy as np
from hmmlearn import _hmmc
from hmmlearn.vhmm import VariationalCategoricalHMM

from .. import data
from ..timing import Task


def smoother(dtype: str, **size: int) -> Task:
    initial, matrix, logs = (array.astype(float) for array in data.hmm(dtype, **size))
    rows = np.ascontiguousarray(matrix.T)

    def one(logs: np.ndarray) -> tuple[Any, ...]:
        likelihoods = np.exp(logs)
        evidence, forward, scales = _hmmc.forward_scaling(initial, rows, likelihoods)
        backward = _hmmc.backward_scaling(initial, rows, likelihoods, scales)
        counts = _hmmc.compute_scaling_xi_sum(forward, rows, backward, likelihoods)
        forward *= backward
        forward /= scales[:, None]
        return evidence, forward, counts.T

    def summary(results: list[Any]) -> dict[str, Any]:
        return dict(
            zip(("log_evidence", "marginals", "counts"), map(np.stack, zip(*results, strict=True)), strict=True)
        )

    return Task(lambda: [one(own) for own in logs.reshape(-1, *logs.shape[-2:])], summary)


def variational_fit(dtype: str, states: int, steps: int) -> Task:
    observed, transition, emission = data.symbols(states, steps)

    def run() -> VariationalCategoricalHMM:
        options = {"n_iter": data.ITERATIONS, "tol": -np.inf, "init_params": "", "implementation": "scaling"}
        model = VariationalCategoricalHMM(states, n_features=data.SYMBOLS, **options)
        for name, start in (("startprob", np.ones(states)), ("transmat", transition.T), ("emissionprob", emission.T)):
            setattr(model, f"{name}_prior_", np.ones(start.shape))
            setattr(model, f"{name}_posterior_", start.copy())
        return model.fit(observed[:, None])

    return Task(run, lambda m: {"free_energy": -np.array(m.monitor_.history), "transition": m.transmat_posterior_.T})
