"""Inference about an HMM's states: against enumeration, the rules, hmmlearn and dynamax."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from hmmlearn import _hmmc
from scipy.special import digamma, logsumexp

import mprules_jax as mp
from mprules_jax.models import hmm
from mprules_jax.models.hmm import chain, scaled
from tests.helpers import assert_finite, check_gradient, close, finite_gradient, near, random_tensor, same

LEFT_TO_RIGHT = np.array([[0.5, 0, 0], [0.5, 0.5, 0], [0, 0.5, 1]])


def model(states, steps, *sizes, seed=0):
    rng = np.random.default_rng(seed)
    return random_tensor(rng, states), random_tensor(rng, states, states, *sizes), rng.normal(size=(steps, states))


def enumerate_paths(initial, log_tensor, logs, inputs=()):
    paths = np.array(list(itertools.product(range(len(initial)), repeat=len(logs))))
    moves = (paths[:, 1:], paths[:, :-1], *(np.broadcast_to(u, paths[:, 1:].shape) for u in inputs))
    scores = np.log(initial)[paths[:, 0]] + log_tensor[moves].sum(1) + logs[np.arange(len(logs)), paths].sum(1)
    weights, counts = np.exp(scores - logsumexp(scores)), np.zeros(log_tensor.shape)
    np.add.at(counts, moves, weights[:, None])
    return (
        paths,
        scores,
        hmm.Smoothed(logsumexp(scores), np.einsum("p,ptk->tk", weights, np.eye(len(initial))[paths]), counts),
    )


@pytest.mark.parametrize(("learned", "size"), [(False, 3), (True, 7)])
def test_inputs_and_gaps_against_enumeration(learned, size, dtype):
    initial, tensor, logs = model(2, 10, size, 2)
    inputs, mask = (np.arange(9) % size, [0, 1, 1, 0, 1, 0, 0, 1, 1]), np.arange(10) != 4
    transition = mp.DirichletCollection(3 * tensor) if learned else tensor
    log_tensor = digamma(3 * tensor) - digamma(3) if learned else np.log(tensor)
    paths, scores, expected = enumerate_paths(initial, log_tensor, logs * mask[:, None], inputs)
    given = (initial, transition, logs)
    same(hmm.smooth(*given, inputs=inputs, mask=mask), expected)
    same(hmm.viterbi(*given, inputs=inputs, mask=mask), hmm.Path(paths[scores.argmax()], scores.max()))
    draws = np.asarray(hmm.sample_paths(*given, inputs=inputs, mask=mask, key=0, n_samples=4000))
    close(draws.mean(0), expected.marginals[:, 1], 0, 0.03)
    close(np.mean(draws[:, 1:] * draws[:, :-1]) * 9, expected.counts[1, 1].sum(), 0, 0.1)


@pytest.mark.parametrize("learned", [False, True])
def test_the_fused_filter_is_the_rules(learned, x64):
    initial, tensor, logs = model(3, 1201, 2)
    transition, actions = mp.DirichletCollection(5 * tensor) if learned else tensor, np.arange(1200) % 3 % 2
    logs[7] = np.nan

    def step(state, inputs):
        state = hmm.step(state, transition, inputs[0], inputs[1:])
        return state, state.belief.probs

    last, beliefs = jax.lax.scan(step, hmm.init(initial, logs[0]), (logs[1:], actions))
    fused = hmm.filter(initial, transition, logs, inputs=(actions,))
    same([fused.log_evidence, fused.marginals[1:]], [last.log_evidence, beliefs], 1e-10)


def by_hmmlearn(initial, matrix, logs):
    evidence, forward = _hmmc.forward_log(initial, matrix.T.copy(), logs)
    backward = _hmmc.backward_log(initial, matrix.T.copy(), logs)
    counts = np.exp(_hmmc.compute_log_xi_sum(forward, matrix.T.copy(), backward, logs)).T
    return hmm.Smoothed(evidence, np.exp(forward + backward - evidence), counts)


def is_fast(initial, matrix, logs):
    built = chain.build_chain(
        mp.PointMass(initial), mp.PointMass(matrix), jnp.asarray(logs), chain.as_layout((), None, None)
    )
    return bool(jax.jit(scaled.forward)(built[0]).reliable)


@pytest.mark.parametrize("states", [3, 11])
def test_every_kind_of_long_chain_against_hmmlearn(states, x64):
    initial, dense, logs = model(states, 12301)
    identity, ring = np.eye(states), np.roll(np.eye(states), 1, 0)
    onward = 0.999 * identity + 0.001 * np.eye(states, k=-1)
    for matrix, strength, fast in (
        (dense, 1, True),
        (0.99 * identity + 0.01 * dense, 0.1, True),  # needs several passes
        (0.5 * identity + 0.5 * ring, 1, True),
        (0.999999 * ring + 1e-6 * dense, 0.001, False),  # never forgets
        (onward / onward.sum(0), 30, False),
    ):
        expected = by_hmmlearn(initial, matrix, strength * logs)
        assert is_fast(initial, matrix, strength * logs) == fast
        for parallel in (False, True):
            same(hmm.smooth(initial, matrix, strength * logs, parallel=parallel), expected, 1e-8)
    score, path = _hmmc.viterbi(initial, dense.T.copy(), logs)
    same(hmm.viterbi(initial, dense, logs), hmm.Path(path, score), 1e-12)


@pytest.mark.parametrize("choices", [3, 1100])
def test_a_long_batch_with_inputs_is_the_same_in_parallel(choices, x64):
    initial, tensor, logs = model(3, 2200, choices)
    given, inputs = (initial, tensor, logs.reshape(2, 1100, 3)), (np.arange(2198).reshape(2, 1099) % choices,)
    same(*(hmm.smooth(*given, inputs=inputs, lengths=[900, 1100], parallel=way) for way in (False, True)), 1e-10)


def test_against_dynamax(lenient):
    with jax.default_matmul_precision("highest"):
        from dynamax.hidden_markov_model import hmm_posterior_mode, hmm_smoother

    jax.config.update("jax_default_matmul_precision", None)  # which that import sets
    initial, matrix, logs = map(jnp.asarray, model(4, 300))
    with jax.check_tracer_leaks(False):
        theirs, path = hmm_smoother(initial, matrix.T, logs), hmm_posterior_mode(initial, matrix.T, logs)
    same(
        hmm.smooth(initial, matrix, logs),
        hmm.Smoothed(theirs.marginal_loglik, theirs.smoothed_probs, theirs.trans_probs.T),
    )
    near(hmm.filter(initial, matrix, logs).marginals, theirs.filtered_probs, 1e-5)
    close(hmm.viterbi(initial, matrix, logs).states, path)


@pytest.mark.parametrize(
    "function", [hmm.log_evidence, hmm.filter, hmm.smooth, functools.partial(hmm.smooth, parallel=True)]
)
def test_gradients(function, x64):
    initial, tensor, logs = model(3, 12, 2)
    logs = np.stack([logs, logs[::-1]])
    logs[0, 3] = np.nan
    check_gradient(lambda *a: function(*a, inputs=(np.arange(11) % 2,), lengths=[12, 7]), (initial, tensor, logs))


def test_second_derivatives_under_vmap(x64):
    initial, matrix, logs = model(2, 6)
    check_gradient(jax.vmap(jax.grad(lambda logs: hmm.log_evidence(initial, matrix, logs))), (np.stack([logs, -logs]),))


def test_left_to_right(dtype):
    got = finite_gradient(hmm.smooth, np.array([1.0, 0, 0]), LEFT_TO_RIGHT, np.zeros((3, 3)))
    close(got.marginals, [[1, 0, 0], [0.5, 0.5, 0], [0.25, 0.5, 0.25]])
    close(got.counts, [[0.75, 0, 0], [0.75, 0.25, 0], [0, 0.25, 0]])


def test_the_likely_state_is_excluded(dtype):
    for logs in ([[-200, 0]], [[0, 0], [-200, 0], [0, 0]]):
        got = hmm.smooth([1, 0], np.eye(2), logs)
        close(got.log_evidence, -200)
        close(got.marginals, [[1, 0]] * len(logs))


@pytest.mark.parametrize("parallel", [False, True])
def test_a_state_revived(parallel, dtype):
    got = hmm.smooth([0.5, 0.5], np.eye(2), [[0, -1]] * 300 + [[-1, 0]] * 400, parallel=parallel)
    close(got.marginals, [[0, 1]] * 700, 0, 1e-6)
    close(got.log_evidence, -300.693, 2e-6)


def test_impossible_data(dtype):
    for logs in ([[0, 0, 0], [-np.inf, -np.inf, 0], [0, 0, 0]], [[0, 0, 0], [0, 0, 0], [-np.inf] * 3]):
        given = (np.array([1.0, 0, 0]), LEFT_TO_RIGHT, np.array(logs))
        got = hmm.smooth(*given)
        assert got.log_evidence == hmm.viterbi(*given).log_prob == -np.inf
        assert_finite((got[1:], jax.grad(hmm.log_evidence, (0, 1, 2))(*given)))


def test_missing_data_in_any_form():
    initial, matrix, logs = model(2, 3)
    both = jax.jit(jax.value_and_grad(hmm.log_evidence, (0, 1, 2)))
    value, (*slopes, by_logs) = both(initial, matrix, logs * [[1], [0], [1]])
    logs[1] = np.nan
    same(both(initial, matrix, logs), (value, (*slopes, np.asarray(by_logs) * [[1], [0], [1]])))
    close(hmm.log_evidence(mp.Categorical(initial), pd.DataFrame(matrix), pd.DataFrame(logs).convert_dtypes()), value)


@pytest.mark.parametrize("padding", [np.nan, np.inf, 7.0])
def test_ragged_batches(padding):
    initial, matrix, logs = model(3, 5)
    batch = np.stack([logs, logs[::-1]])
    batch[0, 3:] = padding
    got = hmm.smooth(initial, matrix, batch, lengths=[3, 5])
    close(got.counts.sum(), 6)
    same(hmm.smooth(initial, matrix, [logs[:3], logs[::-1]]), got)
    same(hmm.Smoothed(got.log_evidence[0], got.marginals[0, :3], got.counts[0]), hmm.smooth(initial, matrix, logs[:3]))
    close(got.marginals[0, 3:], np.zeros((2, 3)))
    close(
        hmm.viterbi(initial, matrix, batch, lengths=[3, 5]).states[0],
        [*hmm.viterbi(initial, matrix, logs[:3]).states, -1, -1],
    )


@pytest.mark.parametrize("states", [2, 9])
def test_a_long_batch_is_vmap_is_each_alone(states):
    initial, matrix, logs = model(states, 3 * 1100)
    batch, lengths = logs.reshape(3, 1100, states), np.array([1100, 0, 700])
    got = hmm.smooth(initial, matrix, batch, lengths=lengths)
    same(jax.jit(jax.vmap(lambda own, n: hmm.smooth(initial, matrix, own, lengths=n)))(batch, lengths), got)
    same(
        hmm.Smoothed(got.log_evidence[2], got.marginals[2, :700], got.counts[2]),
        by_hmmlearn(initial, matrix, batch[2, :700]),
    )
    assert got.log_evidence[1] == 0


def test_a_wide_batch_in_groups_that_overlap(one_device):
    initial, matrix, logs = model(9, 131 * 11)
    batch = logs.reshape(131, 11, 9)
    each = [by_hmmlearn(initial, matrix, own) for own in batch]
    same(hmm.smooth(initial, matrix, batch), jax.tree.map(lambda *leaves: np.stack(leaves), *each), 1e-4)


def test_a_batch_in_groups_with_one_hard_sequence(one_device):
    initial, matrix, logs = model(2, 7 * 9001)
    matrix, batch = np.array([[1, 0.001], [0, 0.999]]), logs.reshape(7, 9001, 2) - [0.5, 0]
    batch[4, :300, 1] -= 3  # this state all but vanishes, and then revives
    got = hmm.smooth(initial, matrix, batch)
    for index, own in enumerate(batch):
        same(jax.tree.map(lambda leaf, at=index: np.asarray(leaf)[at], got), by_hmmlearn(initial, matrix, own), 1e-4)


@pytest.mark.parametrize("sparse", [False, True])
def test_a_million_steps_in_float32(sparse):
    initial, matrix, logs = model(3, 10**6)
    matrix, logs = (LEFT_TO_RIGHT if sparse else matrix), np.float32(logs - 3)
    got = hmm.smooth(initial, matrix, logs)
    close(got.log_evidence, _hmmc.forward_log(initial, matrix.T.copy(), logs.astype(float))[0], 1e-5)
    close(np.sum(got.counts), 10**6 - 1, 1e-4)


@pytest.mark.parametrize(
    "function",
    [
        hmm.smooth,
        jax.grad(lambda *a: hmm.smooth(*a).marginals[0, 0], (1, 2)),
        functools.partial(hmm.smooth, parallel=True),
    ],
)
def test_memory_is_linear_in_the_states(function):
    shapes = [jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((128,), (128, 128), (10**4, 128))]
    assert jax.jit(function).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 32 * 4 * 10**4 * 128


def test_forecast_and_simulate():
    initial, tensor, _ = model(3, 1, 2)
    close(
        hmm.forecast(initial, tensor, 2, inputs=([1, 0],)),
        [tensor[..., 1] @ initial, tensor[..., 0] @ tensor[..., 1] @ initial],
    )
    emission = random_tensor(np.random.default_rng(1), 4, 3)
    states, symbols = map(np.asarray, hmm.simulate([0, 0, 1], tensor[..., 0], 40000, key=0, emission=emission))
    assert states[0] == 2
    for after, before, expected in ((states[1:], states[:-1], tensor[..., 0]), (symbols, states, emission)):
        close(pd.crosstab(after, before, normalize="columns"), expected, 0, 0.03)


GOOD = {
    "initial": np.full(2, 0.5),
    "transition": np.array([[0.9, 0.2], [0.1, 0.8]]),
    "log_likelihoods": np.zeros((10, 2)),
}
SWITCHED = {"transition": np.full((2, 2, 3), 0.5)}


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"transition": GOOD["transition"].T}, "transpose it"),
        ({"initial": np.ones(2)}, "`initial` must be probabilities"),
        ({"initial": np.ones(3) / 3}, "each of the 2 states"),
        ({"log_likelihoods": np.zeros((2, 10))}, r"must be \(T, 2\)"),
        ({"log_likelihoods": np.zeros((0, 2))}, "at least one step"),
        ({"log_likelihoods": np.full((10, 2), np.inf)}, "finite or −inf"),
        ({"log_likelihoods": np.tile([np.nan, 0], (10, 1))}, "NaN for every state"),
        ({**SWITCHED, "inputs": (np.zeros(10, int),)}, "T − 1"),
        ({**SWITCHED, "inputs": (np.full(9, 3),)}, "from 0 to 2"),
        ({**SWITCHED, "inputs": (np.full(9, -1),)}, "from 0 to 2"),
        ({**SWITCHED, "inputs": np.zeros(9, int)}, r"write inputs=\(actions,\)"),
        (SWITCHED, "`inputs` needs as many arrays"),
        ({"lengths": np.array([4, 6])}, "not end to end"),
        ({"lengths": np.array(11)}, "from 0 to 10"),
        ({"mask": np.ones(9, bool)}, "one entry for each step"),
    ],
)
def test_bad_input_under_jit_too(change, text):
    with pytest.raises(ValueError, match=text):
        hmm.log_evidence(**GOOD | change)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=text):
        jax.jit(lambda given: hmm.log_evidence(**given))(GOOD | change).block_until_ready()
