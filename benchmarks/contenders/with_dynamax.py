"""dynamax, jitted. Its smoother's results are also the gradient of its filter, which is faster for many states."""

from typing import Any

import jax
from dynamax.hidden_markov_model import hmm_filter, hmm_smoother

from .. import data
from ..timing import Task

jax.config.update("jax_default_matmul_precision", None)  # importing dynamax sets a slower one


def _inputs(dtype: str, size: dict[str, int]) -> tuple[jax.Array, ...]:
    initial, matrix, logs = data.hmm(dtype, **size)
    return jax.device_put((initial, matrix.T.copy(), logs))


def _evidence(initial: jax.Array, matrix: jax.Array, logs: jax.Array) -> jax.Array:
    return hmm_filter(initial, matrix, logs).marginal_loglik


def smoother(dtype: str, by_gradient: bool = False, **size: int) -> Task:
    def one(initial: jax.Array, matrix: jax.Array, logs: jax.Array) -> dict[str, Any]:
        if by_gradient:
            evidence, (slope, marginals) = jax.value_and_grad(_evidence, (1, 2))(initial, matrix, logs)
            return {"log_evidence": evidence, "marginals": marginals, "counts": (slope * matrix).T}
        found = hmm_smoother(initial, matrix, logs)
        return {"log_evidence": found.marginal_loglik, "marginals": found.smoothed_probs, "counts": found.trans_probs.T}

    inputs = _inputs(dtype, size)
    every = jax.jit(jax.vmap(one, (None, None, 0)) if "batch" in size else one)
    return Task(lambda: every(*inputs), dict)


def gradient(dtype: str, **size: int) -> Task:
    inputs, both = _inputs(dtype, size), jax.jit(jax.grad(_evidence, (1, 2)))
    return Task(lambda: both(*inputs), lambda result: {"transition": result[0].T, "log_likelihoods": result[1]})
