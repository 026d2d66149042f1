"""Learning an HMM's parameters."""

import jax
import numpy as np
import pandas as pd
import pytest
from hmmlearn import vhmm
from scipy import stats
from scipy.special import gammaln, multigammaln

import mprules_jax as mp
from mprules_jax.models import hmm
from tests.helpers import assert_finite, close, near, random_tensor, reference, same

D = mp.DirichletCollection
STICKY = np.array([[0.95, 0.1], [0.05, 0.9]])
SYMBOLS = np.array([[0.7, 0.05], [0.25, 0.15], [0.05, 0.8]])


def path(steps, seed=0):
    return np.asarray(hmm.simulate([0.5, 0.5], STICKY, steps, key=seed).states)


def never_rises(fit, tolerance=1e-5):
    trace = np.asarray(fit.free_energy)
    assert np.all(np.diff(trace) <= tolerance * np.abs(trace[1:]))
    assert np.all(trace[int(fit.iterations) :] == trace[-1])


@pytest.mark.parametrize("run", reference("models")[:3], ids=lambda run: run["id"])
def test_the_same_fixed_point_as_rxinfer(run, x64):
    priors, start, expected = run["priors"], run["initialisation"], run["converged"]
    y, first = [np.nan, *run["inputs"]["observations"]], mp.Categorical(priors["s0"])
    options = {"initial_prior": first, "transition_prior": D(priors["A"]), "emission_prior": D(priors["B"])}
    start = hmm.Parameters(first, D(start["A"]), D(start["B"]))
    fit = hmm.fit(y, len(priors["s0"]), key=0, start=start, max_iterations=2000, tolerance=None, **options)
    near(fit.free_energy[-1], expected["free_energy"], 1e-8)
    near(fit.transition.concentration, expected["A"]["concentration"], 1e-8)
    near(fit.emission.concentration, expected["B"]["concentration"], 1e-8)
    marginals = hmm.smooth(first, fit.transition, hmm.log_likelihoods(fit.emission, y)).marginals
    near(marginals, [expected["s0"]["probs"], *expected["s"]], 1e-8)


def test_hmmlearns_variational_bound(x64):
    rng = np.random.default_rng(0)
    y, start = rng.integers(3, size=(2, 150)), [1 + 50 * random_tensor(rng, *shape) for shape in ((2,), (2, 2), (3, 2))]
    peer = vhmm.VariationalCategoricalHMM(2, n_features=3, n_iter=8, tol=-np.inf, init_params="")
    for name, concentration in zip(("startprob", "transmat", "emissionprob"), start, strict=True):
        setattr(peer, f"{name}_prior_", np.ones(concentration.T.shape))
        setattr(peer, f"{name}_posterior_", concentration.T.copy())
    peer.fit(y.reshape(-1, 1), [150, 150])
    fit = hmm.fit(y, 2, key=0, start=hmm.Parameters(*map(D, start)), max_iterations=8, tolerance=None)
    close(fit.free_energy, -np.array(peer.monitor_.history), 1e-10)
    close(fit.emission.concentration, peer.emissionprob_posterior_.T, 1e-9)


def test_one_iteration_is_the_plates_of_the_rules(x64):
    rng = np.random.default_rng(0)
    y, start = rng.integers(3, size=30), hmm.Parameters(D([1, 2]), D(9 * STICKY), D(9 * SYMBOLS))
    fit = hmm.fit(y, 2, key=0, start=start, max_iterations=1)
    smoothed = hmm.smooth(*start[:2], hmm.log_likelihoods(start.emission, y))
    q = {"out": mp.PointMass.category(y, 3), "in": mp.Categorical(smoothed.marginals)}
    same(fit.emission, mp.plate_message(mp.DiscreteTransition, "a", over=("out", "in"), q=q), 1e-12)
    close(fit.transition.concentration, 1 + smoothed.counts, 1e-12)


def test_with_one_state_the_free_energy_is_the_exact_evidence(x64):
    rng = np.random.default_rng(0)
    counts, points = rng.poisson(4, 50), rng.normal(size=(50, 2)) @ [[1, 0.5], [0, 2]]
    fit = hmm.fit(counts, 1, key=0, emission="poisson", emission_prior=mp.GammaShapeScale(2, 2), restarts=1)
    total = 2 + counts.sum()
    close(
        -fit.free_energy[-1], gammaln(total) - total * np.log(50.5) + 2 * np.log(0.5) - gammaln(counts + 1).sum(), 1e-10
    )
    fit = hmm.fit(
        points, 1, key=0, emission="gaussian", emission_prior=hmm.NormalWishart([1, 0], 2, 3, np.eye(2)), restarts=1
    )
    gap = points.mean(0) - [1, 0]
    scatter = np.eye(2) + 50 * np.cov(points.T, bias=True) + 100 / 52 * np.outer(gap, gap)
    expected = multigammaln(26.5, 2) - multigammaln(1.5, 2) - 26.5 * np.log(np.linalg.det(scatter))
    close(-fit.free_energy[-1], expected + np.log(2 / 52) - 50 * np.log(np.pi), 1e-10)


def test_symbols_are_recovered_and_the_free_energy_picks_two_states():
    y = hmm.simulate([0.5, 0.5], STICKY, 4000, key=0, emission=SYMBOLS).observations
    fits = [hmm.fit(y, states, key=0) for states in (1, 2, 3)]
    assert np.argmin([fit.free_energy[-1] for fit in fits]) == 1
    order = np.argsort(-fits[1].emission.mean[0])
    close(fits[1].emission.mean[:, order], SYMBOLS, 0, 0.04)
    close(fits[1].transition.mean[order][:, order], STICKY, 0, 0.03)
    assert fits[1].converged
    for fit in fits:
        never_rises(fit)


def test_gaussians_in_any_units_with_gaps_and_ragged_lists():
    rng, states, means = np.random.default_rng(0), path(1500), np.array([[0.0, 5], [3, 4]])
    y = means[states] + rng.normal(size=(1500, 2)) @ [[1, 0.3], [0, 0.5]]
    y[rng.random(1500) < 0.1] = np.nan
    for scale, offset in ((1, 0), (1e-6, 0), (1e6, 0), (1, 1e4)):
        fit = hmm.fit(np.split(y * scale + offset, [400]), 2, key=1, emission="gaussian")
        order = np.argsort(fit.emission.mean[:, 0])
        close((fit.emission.mean[order] - offset) / scale, means, 0, 0.12)
        close(fit.emission.covariance / scale**2, [[[1, 0.3], [0.3, 0.34]]] * 2, 0, 0.15)
        close(fit.transition.concentration.sum(), 4 + 1498, 1e-5)
        never_rises(fit)
    assert hmm.simulate(*fit[:2], 5, key=0, emission=fit.emission).observations.shape == (5, 2)


def test_log_likelihoods_of_ragged_sequences_keep_their_lengths():
    sequences, learned = [[0, 1, 2], [2, 2, 0, 1, 1]], D(1 + STICKY)
    both = hmm.smooth([0.5, 0.5], learned, hmm.log_likelihoods(SYMBOLS, sequences))
    close(both.counts.sum((1, 2)), [2, 4])
    close(both.log_evidence[0], hmm.log_evidence([0.5, 0.5], learned, np.log(SYMBOLS[sequences[0]])))
    table = pd.DataFrame({"who": list("aabbb"), "symbol": pd.array([0, None, 1, 2, 0], "Int64")})
    grouped = hmm.log_likelihoods(SYMBOLS, table.groupby("who")["symbol"].apply(list))
    close(grouped[0], [np.log(SYMBOLS[0]), [0, 0]])
    close(grouped[1], np.log(SYMBOLS[[1, 2, 0]]))


def test_poisson_rates_and_inputs_under_jit_and_vmap():
    rng, tensor = np.random.default_rng(0), np.stack([STICKY, 1 - STICKY], -1)
    actions = rng.integers(2, size=2999)
    y = rng.poisson(np.array([1, 9])[np.asarray(hmm.simulate([1, 0], tensor, 3000, key=0, inputs=(actions,)).states)])
    fits = jax.jit(jax.vmap(lambda y: hmm.fit(y, 2, key=0, emission="poisson", inputs=(actions,), restarts=3)))(
        np.stack([y, y])
    )
    order = np.argsort(fits.emission.mean[1])
    close(fits.emission.mean[1][order], [1, 9], 0.06)
    close(fits.transition.mean[1][order][:, order], tensor, 0, 0.04)
    rates = mp.GammaShapeRate([1e12, 1e12], [1e12, 1e6])
    close(hmm.log_likelihoods(rates, [0, 1001000]), stats.poisson.logpmf([[0], [1001000]], [1, 1e6]), 1e-4)


@pytest.mark.parametrize("emission", ["categorical", "gaussian"])
def test_an_unused_state_stays_near_its_prior(emission, dtype):
    y = hmm.simulate([0.5, 0.5], STICKY, 1000, key=0, emission=SYMBOLS).observations
    if emission == "gaussian":
        y = 10 * path(1000) + np.random.default_rng(0).normal(size=1000)
    fit = hmm.fit(y, 3, key=0, emission=emission, max_iterations=2000)
    assert_finite(fit)
    assert np.min(np.sum(fit.transition.concentration - 1, 0)) < 5  # of 999 transitions


def test_sparse_priors(dtype):
    y = hmm.simulate([0.5, 0.5], STICKY, 600, key=0, emission=SYMBOLS).observations
    never_rises(
        hmm.fit(
            y,
            4,
            key=0,
            restarts=1,
            tolerance=None,
            max_iterations=150,
            **dict.fromkeys(["initial_prior", "transition_prior", "emission_prior"], 0.01),
        )
    )


def test_a_progress_bar_only_when_asked(capsys):
    def fit(y, progress):
        return hmm.fit(y, 2, key=0, n_symbols=2, restarts=1, progress=progress)

    jax.block_until_ready(fit([0, 1, 1, 0], True))
    jax.effects_barrier()
    assert "free_energy=" in capsys.readouterr().err
    assert "debug_callback" not in str(jax.make_jaxpr(lambda y: fit(y, False))(np.zeros(4)))


@pytest.mark.parametrize(
    ("y", "options", "text"),
    [
        ([0, 1, 3], {"n_symbols": 3}, "from 0 to 2"),
        ([0, 1.5, 2], {}, "whole numbers"),
        ([np.nan] * 3, {"n_symbols": 3}, "no data"),
        ([], {}, "not empty"),
        ([0, np.inf, 1], {"emission": "gaussian"}, "must be finite"),
        (np.ones((2, 9)), {"emission": "gaussian"}, "time goes along the rows"),
        ([0, -1, 2], {"emission": "poisson"}, "whole numbers from 0"),
        ([0, 1, 2], {"emission": "normal"}, "must be one of"),
        ([0, 1, 2], {"transition_prior": -1}, "concentration"),
        (["a", "b"], {}, "must be a real number"),
        (pd.DataFrame(np.ones((9, 2))), {}, "Pass `table.T`"),
        ([0, 1, 2], {"key": None}, "whole number or a jax.random.key"),
    ],
)
def test_bad_input(y, options, text):
    with pytest.raises(ValueError, match=text):
        hmm.fit(y, 2, **{"key": 0, "restarts": 1} | options)


def test_traced_symbols_need_their_number():
    with pytest.raises(ValueError, match="Pass `n_symbols`"):
        jax.jit(lambda y: hmm.fit(y, 2, key=0))(np.zeros(3, int))
