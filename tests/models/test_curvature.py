"""Forward mode and second derivatives of each model's evidence, as a Laplace approximation needs them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mprules_jax as mp
from mprules_jax.models import hgf, hmm, state_space
from tests.helpers import close

Y = np.random.default_rng(0).normal(size=30)


def regimes(means):
    return hmm.log_evidence([0.5, 0.5], [[0.9, 0.2], [0.1, 0.8]], -((Y[:, None] - means[None]) ** 2))


def volatility(link):
    return hgf.filter(Y, kappa=link[0], omega=link[1], top_variance=0.1, noise_variance=0.1).log_evidence


def level(step):
    model = {"transition": step[0], "transition_covariance": step[1], "observation": 1, "observation_covariance": 1}
    return state_space.filter(Y, initial=mp.NormalMeanVariance(0, 1), **model).log_evidence


@pytest.mark.parametrize("evidence", [regimes, volatility, level])
def test_against_finite_differences(evidence, x64):
    at, steps = jnp.array([0.5, 1.0]), 1e-4 * np.eye(2)

    def slopes(function):
        return lambda x: np.array([(function(x + step) - function(x - step)) / 2e-4 for step in steps])

    close(jax.jacfwd(evidence)(at), slopes(evidence)(at), 1e-6)
    close(jax.hessian(evidence)(at), slopes(slopes(evidence))(at), 1e-5)
