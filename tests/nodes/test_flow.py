"""The Flow node on hard input, and against the textbook transforms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import sqrtm

import mprules_jax as mp
from tests.helpers import check_gradient, close, finite_gradient, near, random_covariance, random_flow, same

V = mp.MvNormalMeanCovariance
METHODS = [mp.Linearization(), mp.Unscented(), mp.Unscented(alpha=1)]


class Affine(eqx.Module):
    matrix: jax.Array
    activation: object = jnp.positive

    def forward(self, x):
        return self.activation(self.matrix @ x + 3)

    def backward(self, y):
        return jnp.linalg.solve(self.matrix, y - 3)


def through(target, algorithm, message):
    return mp.message(mp.Flow, target, m={"in" if target == "out" else "out": message}, algorithm=algorithm)


@pytest.mark.parametrize("alpha", [1e-3, 1e-2, 0.03, 0.1, 1])
def test_unscented_is_exact_on_affine_maps_in_float32(alpha):
    matrix, mean = np.array([[1.5, 0.3], [-0.2, 0.8]]), np.array([100.3, 200.7])
    got = jax.jit(through, static_argnums=0)(
        "out", mp.FlowApproximation(Affine(jnp.asarray(matrix)), mp.Unscented(alpha=alpha)), V(mean, np.eye(2))
    )
    close(got.mean, matrix @ mean + 3, 0, 1e-4)
    close(got.covariance, matrix @ matrix.T, 0, 1e-4)


@pytest.mark.parametrize("target", ["out", "in"])
@pytest.mark.parametrize(
    ("alpha", "partition_dim", "tolerance"), [(1e-3, 1, 1e-4), (1e-3, 2, 1e-4), (0.05, 1, 1e-4), (1, 2, 1e-5)]
)
def test_unscented_in_float32_against_the_textbook_in_float64(target, alpha, partition_dim, tolerance):
    rng = np.random.default_rng(0)
    mean, covariance = rng.normal(size=4), random_covariance(rng, 4) / 4
    got = through(
        target,
        mp.FlowApproximation(random_flow(4, partition_dim=partition_dim), mp.Unscented(alpha=alpha)),
        V(mean, covariance),
    )
    with jax.enable_x64(True):
        flow, steps = random_flow(4, partition_dim=partition_dim), 2 * alpha * sqrtm(covariance)
        images = np.asarray(
            (flow.forward if target == "out" else flow.backward)(np.vstack([mean, mean + steps, mean - steps]))
        )
    weights = np.append(1 - 1 / alpha**2, np.full(8, 1 / (8 * alpha**2)))
    centred = images - weights @ images
    near(got.mean, weights @ images, tolerance)
    near(got.covariance, (centred.T * weights) @ centred + (3 - alpha**2) * np.outer(centred[0], centred[0]), tolerance)


@pytest.mark.parametrize("method", METHODS[1:])
def test_gradient_at_repeated_eigenvalues(method, x64):
    check_gradient(
        lambda *a: through("out", *a), (mp.FlowApproximation(random_flow(3), method), V([0.1, 0.2, 0.9], np.eye(3)))
    )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("target", ["out", "in"])
def test_singular_covariances(method, target, dtype):
    algorithm = mp.FlowApproximation(random_flow(2), method)
    both = V([[0.1, 0.2]] * 2, [np.zeros((2, 2)), [[1, 2], [2, 4]]])
    got = finite_gradient(jax.vmap(lambda *a: through(target, *a), (None, 0)), algorithm, both)
    close(got.mean[0], algorithm.apply(both.mean[0], target == "in"))
    close(got.covariance[0], np.zeros((2, 2)))
    close(got.covariance[1], got.covariance[1].T, 0)


@pytest.mark.parametrize(
    ("coupling", "params", "x", "slope"),
    [
        (mp.PlanarFlow(), [[1, 2, 3], [1, 2, 3], [1, 0, 3]], [50, -50, 1], [1, 1, 1]),
        (mp.RadialFlow(), [[2, 0.5, 1], [2, 0, 1], [2, -0.5, 1]], [2, 2, 2], [3, 10001, 3]),
    ],
)
def test_flat_and_kinked_couplings(coupling, params, x, slope, dtype):
    model = mp.FlowModel(2, [mp.AdditiveCouplingLayer(coupling, permute=False)])

    def results(params, x):
        flow, point = model.compile(params), jnp.stack([x, x])
        return flow.jacobian(point), through("out", mp.FlowApproximation(flow, mp.Unscented()), V(point, np.eye(2)))

    close(finite_gradient(jax.vmap(results), np.array(params, float), np.array(x, float))[0][:, 1, 0], slope)


@pytest.mark.parametrize("target", ["out", "in"])
@pytest.mark.parametrize(("dim", "partition_dim"), [(3, 1), (6, 2), (15, 5)])
def test_the_fused_linearisation_is_jacfwd(target, dim, partition_dim, x64):
    rng, flow = np.random.default_rng(0), random_flow(dim, 3, partition_dim=partition_dim)
    count = 601  # several blocks, the last of them overlapping
    normals = V(rng.normal(size=(count, dim)), random_covariance(rng, dim))
    got = jax.vmap(through, (None, None, 0))(target, mp.FlowApproximation(flow), normals)
    function = flow.forward if target == "out" else flow.backward
    slopes = np.asarray(jax.jit(jax.vmap(jax.jacfwd(function)))(normals.mean))
    same(got, V(function(normals.mean), slopes @ np.asarray(normals.covariance) @ slopes.mT), 1e-12)
