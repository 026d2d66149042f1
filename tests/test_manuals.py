"""The examples of ReactiveMP's four manuals, with the values that they print."""

import numpy as np

import mprules_jax as mp
from tests.helpers import close

N, P = mp.NormalMeanVariance, mp.PointMass
HERMITE = mp.GaussHermiteCubature(20)
A = P([[0.9, 0.2], [0.1, 0.8]])
PLANAR = mp.FlowModel(2, (mp.AdditiveCouplingLayer(mp.PlanarFlow(), permute=False),))


def test_gcv_to_y():
    out = mp.message(mp.GCV, "y", m={"x": N(1.0, 2.0)}, q={"z": P(0.0), "κ": P(1.0), "ω": P(0.0)})
    close([out.mean, out.variance], [1, 3])


def test_gcv_to_omega():
    out = mp.message(mp.GCV, "ω", q={"y": N(1.0, 0.5), "x": N(0.0, 0.5), "z": P(0.0), "κ": P(1.0)})
    assert isinstance(out, mp.ExponentialLinearQuadratic)
    close([out.a, out.b, out.c, out.d], [1, 2, -1, 0])


def test_gcv_step_of_a_filter(x64):
    q = {"y": N(1.0, 0.5), "x": N(0.0, 0.5), "κ": P(1.0), "ω": P(0.0)}
    to_z = mp.message(mp.GCV, "z", q=q, algorithm=mp.GCVApproximation(method=HERMITE))
    close([to_z.mean, to_z.variance], [1.814142762171816, 3.673218039648464], 1e-12)
    back = mp.message(mp.NormalMeanVariance, "μ", m={"out": to_z, "v": P(1.0)})
    close([back.mean, back.variance], [1.814142762171816, 4.673218039648464], 1e-12)
    exact = mp.message(mp.GCV, "z", q=q)
    close([exact.mean, exact.variance], [1.9635100260, np.pi**2 / 2], 5e-5)


def test_gcv_algorithm_and_density():
    assert mp.GCVApproximation(method=mp.GaussHermiteCubature(32)).method.points == 32
    density = mp.ExponentialLinearQuadratic(1.0, 2.0, -1.0, 0.0, HERMITE)
    close(density.log_prob(0.0), -1)
    assert isinstance(mp.product(N(0.0, 1.0), density), N)


def test_softdot_to_y():
    theta, x = (mp.MvNormalMeanCovariance(mean, np.eye(2)) for mean in ([1.0, 2.0], [3.0, 1.0]))
    out = mp.message(mp.softdot, "y", q={"θ": theta, "x": x, "γ": mp.GammaShapeRate(2.0, 1.0)})
    close([out.mean, out.precision], [5, 2])


def test_softdot_to_gamma():
    out = mp.message(mp.SoftDot, "γ", q=dict.fromkeys(["y", "θ", "x"], N(1.0, 1.0)))
    assert isinstance(out, mp.GammaShapeRate)
    close([out.shape, out.rate], [1.5, 2])


def test_discrete_transition():
    to_in = mp.message(mp.DiscreteTransition, "in", m={"out": mp.Categorical([1.0, 0.0])}, q={"a": A})
    close(to_in.probs, [0.9 / 1.1, 0.2 / 1.1])
    close(
        mp.message(mp.DiscreteTransition, "out", m={"in": mp.Categorical([0.5, 0.5])}, q={"a": A}).probs, [0.55, 0.45]
    )
    q = {"out": mp.Categorical([0.2, 0.8]), "in": mp.Categorical([1.0, 0.0])}
    close(mp.message(mp.DiscreteTransition, "a", q=q).concentration, [[1.2, 1.0], [1.8, 1.0]])


def test_flow_forwards():
    flow, m = PLANAR.compile([1.0, 2.0, 3.0]), {"in": mp.MvNormalMeanCovariance([1.0, 2.0], np.eye(2))}
    linear = mp.message(mp.Flow, "out", m=m, algorithm=mp.FlowApproximation(flow))
    jacobian = np.array([[1, 0], [1 + 2 * (1 - np.tanh(5) ** 2), 1]])
    close(linear.mean, [1, 3 + np.tanh(5)])
    close(linear.mean, flow.forward([1.0, 2.0]))
    close(linear.covariance, jacobian @ jacobian.T)
    unscented = mp.message(mp.Flow, "out", m=m, algorithm=mp.FlowApproximation(flow, method=mp.Unscented()))
    close(unscented.mean, linear.mean, 0, 1e-2)


def test_flow_backwards():
    m = {"out": mp.MvNormalMeanPrecision([1.0, 3.0 + np.tanh(5.0)], np.eye(2))}
    close(mp.message(mp.Flow, "in", m=m, algorithm=mp.FlowApproximation(PLANAR.compile([1, 2, 3]))).mean, [1, 2])


def test_flow_algorithm():
    flow = mp.FlowModel(2, (mp.AdditiveCouplingLayer(mp.PlanarFlow()),)).compile([1.0, 2.0, 3.0])
    assert isinstance(mp.FlowApproximation(flow).method, mp.Linearization)
    assert isinstance(mp.FlowApproximation(flow, method=mp.Unscented(2)).method, mp.Unscented)
    assert mp.FlowApproximation(flow).model is flow
