"""DiscreteTransition on hard input, and against enumeration."""

import functools
import itertools

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import digamma, log_softmax, logsumexp, softmax

import mprules_jax as mp
from tests.helpers import check_gradient, close, finite_gradient, random_tensor, same

P, C, NODE = mp.PointMass, mp.Categorical, mp.DiscreteTransition


@settings(max_examples=25)
@given(st.lists(st.integers(2, 4), min_size=2, max_size=5), st.integers(0, 2**16), st.booleans())
def test_random_ranks_and_factorisations_against_enumeration(sizes, seed, learned):
    rng, names = np.random.default_rng(seed), ["out", "in", "T1", "T2", "T3"][: len(sizes)]
    order = rng.permutation(len(sizes))
    own, *others = np.split(order, np.flatnonzero(rng.random(len(sizes) - 1) < 0.5) + 1)
    tensor = random_tensor(rng, *sizes) * (5 if learned else 1)
    logs = digamma(tensor) - digamma(5) if learned else np.log(tensor)
    messages = {axis: random_tensor(rng, sizes[axis]) for axis in own}
    tables = [softmax(rng.normal(size=[sizes[axis] for axis in block])) for block in others]
    q = {
        ",".join(names[a] for a in block): (mp.Contingency if len(block) > 1 else C)(t)
        for block, t in zip(others, tables, strict=True)
    }
    q["a"], m = (mp.DirichletCollection if learned else P)(tensor), {names[axis]: C(messages[axis]) for axis in own}

    expected = np.zeros([sizes[axis] for axis in own])
    for index in map(np.array, itertools.product(*map(range, sizes))):
        weight = np.prod([table[tuple(index[block])] for block, table in zip(others, tables, strict=True)])
        expected[tuple(index[own])] += weight * (logs[tuple(index)] + sum(np.log(messages[a][index[a]]) for a in own))
    key, first = ",".join(m), names[own[0]]

    @jax.jit
    def results(m, q):
        message = mp.message(NODE, first, m={name: m[name] for name in m if name != first}, q=q)
        return mp.marginal(NODE, key, m=m, q=q), mp.log_evidence(NODE, m=m, q=q), mp.product(message, m[first])

    joint, evidence, single = results(m, q)
    close(joint.probs, softmax(expected), 1e-4, 1e-7)
    close(evidence, logsumexp(expected), 1e-5, 1e-6)
    close(single.probs, softmax(expected).sum(tuple(range(1, len(own)))), 1e-4, 1e-7)


@pytest.mark.parametrize("size", [3, 6])
def test_zeros_stay_zeros(size, dtype):
    prior, seen, identity = C(np.arange(1, size + 1) / (size * (size + 1) / 2)), P.category(1, size), P(np.eye(size))

    def posterior_and_energy(prior, seen, a):
        posterior = mp.product(prior, mp.message(NODE, "in", q={"out": seen, "a": a}))
        return posterior, mp.average_energy(NODE, q={"out": seen, "in": posterior, "a": a})

    posterior, energy = finite_gradient(posterior_and_energy, prior, seen, identity)
    np.testing.assert_array_equal(posterior.probs, seen.value)
    assert energy == 0
    assert mp.log_evidence(NODE, m={"out": seen, "in": P.category(0, size)}, q={"a": identity}) == -np.inf


def test_the_floor_replaces_only_exact_zeros(dtype):
    a = P([[1, 1e-20], [0, 1]])
    close(mp.message(NODE, "out", q={"in": C([0.5, 0.5]), "a": a}).logits, [np.log(1e-4) - 1e-4, -1e-4], 1e-3)
    impossible = mp.message(NODE, "in", m={"out": C([0, 1])}, q={"a": P([[1, 1], [0, 0]])})
    close(impossible.probs, [0.5, 0.5])


@pytest.mark.parametrize("size", [2, 8])
def test_tiny_concentrations(size, dtype):
    def message(a, belief):
        return mp.message(NODE, "out", m={"in": belief}, q={"a": a})

    uniform = C(np.full(size, 1 / size))
    same(finite_gradient(message, mp.DirichletCollection(np.full((size, size), 1e-4)), uniform), uniform, 1e-3)


@pytest.mark.parametrize("size", [2, 6, 20])
def test_a_users_forward_pass_keeps_unlikely_states(size, dtype):
    def forward(start, logs):
        def step(belief, row):
            belief, evidence = mp.product_with_evidence(belief, C(logits=row))
            return mp.message(NODE, "out", m={"in": belief}, q={"a": P(np.eye(size))}), evidence + jax.nn.logsumexp(row)

        last, evidence = jax.lax.scan(step, start, logs)
        return last, evidence.sum()

    def wide(rows):
        return np.pad(np.array(rows, float), [(0, 0), (0, size - 2)])

    last, evidence = finite_gradient(forward, C(wide([[1, 0]])[0]), wide([[-200, 0]]))
    same([last.probs[:2], evidence], [np.array([1.0, 0]), -200.0])
    last, evidence = finite_gradient(forward, C(wide([[0.5, 0.5]])[0]), wide([[0, -1]] * 300 + [[-1, 0]] * 400))
    close(last.probs[:2], [0, 1], 0, 1e-6)
    close(evidence, -300.693, 1e-5)


def test_key_order():
    table = random_tensor(np.random.default_rng(0), 6).reshape(2, 3)
    for key, probs in (("out,in", table), ("in, out", table.T)):
        close(mp.message(NODE, "a", q={key: mp.Contingency(probs)}).concentration, 1 + table)


@pytest.mark.parametrize("sizes", [(2,) * 8, (64,)])
def test_many_inputs(sizes):
    rng = np.random.default_rng(0)
    expected = tensor = random_tensor(rng, 3, 3, *sizes)
    vectors = {
        name: random_tensor(rng, n)
        for name, n in zip(["in", *(f"T{i}" for i in range(1, 9))], (3, *sizes), strict=False)
    }
    for vector in vectors.values():
        expected = np.tensordot(expected, vector, (1, 0))
    close(mp.message(NODE, "out", m={name: C(v) for name, v in vectors.items()}, q={"a": P(tensor)}).probs, expected)


def test_the_program_does_not_grow_with_the_sizes():
    def length(size):
        m, a = {"in": C(np.full(5, 0.2)), "T1": C(np.full(size, 1 / size))}, P(np.full((5, 5, size), 0.2))
        return len(jax.jit(lambda m, a: mp.message(NODE, "out", m=m, q={"a": a})).lower(m, a).as_text().splitlines())

    assert length(640) == length(64)


def test_a_long_axis_with_tiny_terms(x64):
    rng = np.random.default_rng(0)
    logits, weights = rng.normal(size=(3, 20)) * 300, rng.normal(size=(20, 20)) * 90

    def messages(weights, logits):
        a = P(jax.nn.softmax(weights, 0))
        return jax.vmap(lambda row: mp.message(NODE, "out", m={"in": C(logits=row)}, q={"a": a}).logits)(logits)

    expected = logsumexp(np.log(softmax(weights, 0)) + log_softmax(logits, 1)[:, None], 2)
    close(messages(weights, logits), expected, 1e-9, 1e-9)
    check_gradient(messages, (weights, logits), 1e-5, 1e-4)


@pytest.mark.parametrize("loop", [jax.vmap, lambda rule: functools.partial(jax.lax.map, rule)], ids=["vmap", "scan"])
def test_a_gradient_over_many_nodes_holds_one_tensor(loop):
    def loss(tensor, logits):
        def rules(row):
            belief, a = C(logits=row), P(tensor)
            energy = mp.average_energy(NODE, q={"out": belief, "in": belief, "a": a})
            return mp.message(NODE, "out", m={"in": belief}, q={"a": a}).logits[0] + energy

        return loop(rules)(logits).sum()

    shapes = [jax.ShapeDtypeStruct(shape, np.float32) for shape in ((256, 256), (1000, 256))]
    compiled = jax.jit(jax.grad(loss, (0, 1))).lower(*shapes).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 32 * 4 * 1000 * 256
