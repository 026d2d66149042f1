"""Flow models: their structure, their inverses, and training them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mprules_jax as mp
from tests.helpers import close, near, random_flow

PLANAR = mp.AdditiveCouplingLayer(mp.PlanarFlow())


def mlp(size):
    return eqx.nn.MLP(size, size, 8, 1, jax.nn.tanh, key=jax.random.key(0))


def test_the_definition_with_blocks():
    layers = [
        mp.InputLayer(4),
        mp.AdditiveCouplingLayer(mp.PlanarFlow(), 2, False),
        mp.AdditiveCouplingLayer(mp.RadialFlow(), 2, False),
        mp.PermutationLayer([2, 0, 3, 1]),
    ]
    flow, x = mp.FlowModel(layers).compile([1, 2, 0.3, -0.4, 0.5, 1, -1, -2, 3]), np.array([0.5, 1, 2, 3])
    planar = x[:2] + np.array([1, 2]) * np.tanh(x[:2] @ [0.3, -0.4] + 0.5)
    radial = x[:2] + 3 * (x[:2] - [1, -1]) / (2 + np.linalg.norm(x[:2] - [1, -1]))
    expected = np.append(x[:2], x[2:] + planar + radial)[[2, 0, 3, 1]]
    close(flow.forward(x), expected)
    for layer in flow.layers:
        x = layer.forward(x)
    close(x, expected)
    assert len(jax.tree.leaves(flow)) == 1


def test_permutations_belong_to_the_structure():
    assert mp.FlowModel(3, [PLANAR]).layers[1].indices == (2, 1, 0)
    assert mp.FlowModel(9, [PLANAR], key=jax.random.key(0)) == mp.FlowModel(9, [PLANAR], key=0)
    assert mp.FlowModel(9, [PLANAR], key=1) != mp.FlowModel(9, [PLANAR], key=0)
    close(mp.FlowModel(3, [mp.PermutationLayer([1, 2, 0])] * 2).compile([]).forward([5, 6, 7]), [7, 5, 6])


@settings(max_examples=6)
@given(st.integers(2, 4), st.integers(1, 3), st.integers(1, 4), st.integers(0, 99), st.booleans())
def test_backward_undoes_forward(blocks, partition_dim, layers, seed, learned):
    with jax.enable_x64(True):
        dim = blocks * partition_dim
        flow = random_flow(dim, layers, seed, mlp(partition_dim) if learned else None, partition_dim).model.compile(
            key=seed
        )
        x = np.random.default_rng(seed).normal(size=(3, dim)) * np.array([[1e-3], [1], [1e3]])
        (y, slope), step = flow.forward_jacobian(x), 1e-6 * np.eye(dim)
        back, inverse = flow.backward_inv_jacobian(y)
        near(back, x, 1e-9)
        near(inverse @ slope, np.tile(np.eye(dim), (3, 1, 1)), 1e-7)
        near(slope[1], (flow.forward(x[1] + step) - flow.forward(x[1] - step)).T / 2e-6, 1e-6)
        near(flow.log_det_jacobian(x), np.linalg.slogdet(slope)[1], 1e-7)


def test_optax_tunes_an_mlp_coupling_with_one_trace():
    model = mp.FlowModel(2, [mp.AdditiveCouplingLayer(mlp(1), permute=False)])
    x = np.random.default_rng(0).uniform(-1, 1, (64, 2))
    target, optimiser, traces = x + np.sin(2 * x[:, :1]) * [0, 1], optax.adam(0.03), []

    def loss(algorithm):
        def mean(point):
            return mp.message(mp.Flow, "out", m={"in": mp.PointMass(point)}, algorithm=algorithm).mean

        return jnp.mean((jax.vmap(mean)(x) - target) ** 2)

    @jax.jit
    def step(algorithm, state):
        traces.append(None)
        value, gradient = jax.value_and_grad(loss)(algorithm)
        updates, state = optimiser.update(gradient, state)
        return optax.apply_updates(algorithm, updates), state, value

    algorithm = mp.FlowApproximation(model.compile(key=0))
    state = optimiser.init(algorithm)
    with jax.check_tracer_leaks(False), jax.numpy_dtype_promotion("standard"):  # for the cache, and for optax
        for _ in range(300):
            algorithm, state, value = step(algorithm, state)
    assert value < 1e-3
    assert len(traces) == 1


def test_the_program_barely_grows_with_depth():
    def length(layers):
        m = {"in": mp.MvNormalMeanCovariance(np.zeros(8), np.eye(8))}
        loss = jax.grad(
            lambda flow: mp.message(mp.Flow, "out", m=m, algorithm=mp.FlowApproximation(flow)).variance.sum()
        )
        return len(jax.jit(loss).lower(random_flow(8, layers)).as_text().splitlines())

    assert length(32) < 1.5 * length(2)


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: mp.FlowModel([PLANAR]), r"InputLayer\(dim\) first"),
        (lambda: mp.FlowModel(3, [mp.AdditiveCouplingLayer(mp.PlanarFlow(), 2)]), "two or more equal blocks"),
        (lambda: mp.FlowModel(2, [mp.PlanarFlow()]), "must be an AdditiveCouplingLayer"),
        (lambda: mp.PermutationLayer([1, 2]), "counting from 0"),
        (lambda: mp.AdditiveCouplingLayer(mp.PlanarFlow), "must be PlanarFlow"),
        (lambda: mp.AdditiveCouplingLayer(mlp(2)), "partition_dim = 1"),
        (lambda: mp.FlowModel(2, [PLANAR]).compile([1, 2]), "of length 3"),
        (lambda: mp.FlowModel(2, [PLANAR]).compile(), "either 3 parameters or `key=`"),
        (lambda: random_flow(2).forward([1, 2, 3]), "vectors of length 2"),
        (lambda: mp.Unscented(alpha=0), "`alpha` above 0"),
    ],
)
def test_mistakes(make, text):
    with pytest.raises(ValueError, match=text):
        make()


@pytest.mark.parametrize("backward", [False, True])
def test_a_flow_of_the_plane_is_the_same_written_out_and_in_a_loop(backward, x64):
    flow, point, covariance = random_flow(2, 3), np.array([0.3, -1.2]), np.array([[1.0, 0.4], [0.4, 2.0]])
    assert flow.model.written_out
    written_out = mp.FlowApproximation(flow).linearise(jnp.array(point), jnp.array(covariance), backward)
    for got, expected in zip(written_out[:2], flow.carry(point, covariance, backward=backward)[:2], strict=True):
        close(got, expected, 1e-12)
