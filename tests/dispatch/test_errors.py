"""The mistakes of newcomers, and of people who come from RxInfer, dynamax and hmmlearn."""

import traceback

import jax
import numpy as np
import pytest

import mprules_jax as mp
from tests.helpers import close, random_flow

N, P, C, V = mp.NormalMeanVariance, mp.PointMass, mp.Categorical, mp.MvNormalMeanCovariance
NOISE = {"z": P(0.0), "kappa": P(1.0), "omega": P(0.0)}
A, HALF, GAMMA = P([[0.9, 0.2], [0.1, 0.8]]), C([0.5, 0.5]), mp.GammaShapeRate(2, 1)
V2, V3, V4 = (V(np.zeros(size), np.eye(size)) for size in (2, 3, 4))
FLOW = mp.FlowApproximation(random_flow(2))
NO_MOMENTS = mp.ExponentialLinearQuadratic(1, 0, -1, 0)


def gcv(m, q=NOISE, target="y", **options):
    return lambda: mp.message(mp.GCV, target, m=m, q=q, **options)


def transition(m, a=A, **q):
    return lambda: mp.message(mp.DiscreteTransition, "out", m=m, q={"a": a, **q})


def softdot(target, **q):
    return lambda: mp.message(mp.SoftDot, target, q={key.replace("_", ","): value for key, value in q.items()})


def flow(message, algorithm=FLOW):
    return lambda: mp.message(mp.Flow, "out", m={"in": message}, algorithm=algorithm)


def plate(**options):
    q = {"y": P([1.0, np.nan]), "x": P(np.ones((2, 3))), "gamma": GAMMA}
    return lambda: mp.plate_message(mp.SoftDot, "theta", **{"over": ("y", "x"), "q": q, **options})


NOT_FOUND = [
    (
        gcv({"x": N(0, 1), "z": N(0, 1)}, {"kappa": P(1), "omega": P(0)}),
        r'move "z" from m to q.\nNearest valid call: message\(GCV',
    ),
    (gcv({"x": N(0, 1)}, {"z": P(0), "kappa": P(1)}), r'add q\["omega"\]'),
    (gcv({"x": N(0, 1)}, {**NOISE, "z": GAMMA}), r'q\["z"\] must be UnivariateNormal or PointMass'),
    (gcv({"x": N(0, 1), "y": N(0, 1)}), "never reads its own target"),
    (gcv({"x": N(0, 1)}, {"z": P(0), "kapa": P(1), "omega": P(0)}), 'no interface "kapa".*Did you mean "kappa"'),
    (gcv({"x": N(0, 1)}, target="y,x"), "use marginal"),
    (
        gcv({"x": N(0, 1)}, algorithm=mp.GaussHermiteCubature(20)),
        r"must be GCVApproximation\(...\) or GCVMomentMatching",
    ),
    (gcv({"x": N(0, 1)}, algorithm=mp.GCVApproximation), "got the class GCVApproximation"),
    (lambda: mp.log_evidence(mp.GCV, m={"y": N(0, 1), "x": N(0, 1)}, q=NOISE), "pass algorithm=GCVMomentMatching"),
    (
        lambda: mp.marginal(mp.GCV, "z", m={**NOISE, **dict.fromkeys("yxz", N(0, 1))}),
        "pass algorithm=GCVMomentMatching",
    ),
    (flow(V2, None), "pass algorithm=FlowApproximation"),
    (flow(V2, FLOW.model), r"must be FlowApproximation\(...\); got CompiledFlowModel"),
    (lambda: mp.average_energy(mp.Flow, q={"out": V2, "in": V2}), "It has rules for: the message to in"),
    (lambda: mp.message(N, "variance", q={"out": N(0, 1), "mean": N(0, 1)}), "no rule for the message to variance"),
    (lambda: mp.message("GCV", "y"), "Pass the class itself"),
    (transition({"in": HALF, "T0": HALF}), 'no interface "T0".*T1, T2'),
    (transition({"in": HALF, "T2": HALF}), 'add "T1" to m or q'),
    (transition({"in": N(0, 1)}), "must be Categorical or PointMass"),
]
BAD_INPUT = [
    (gcv({"x": 1.0}), r'm\["x"\] must be a distribution; got float. Wrap a known value in PointMass'),
    (gcv({"x": N(0, 1)}, {**NOISE, "z": np.zeros(())}), r'q\["z"\] must be a distribution; got ndarray'),
    (gcv([N(0, 1)]), "`m` must be a dict"),
    (gcv(None, {("y", "x"): V2, "kappa": P(1), "omega": P(0)}, "z"), 'with commas.*"y,x"'),
    (gcv({"x": N([0, 1], 1)}), r'm\["x"\] is a batch of shape \(2,\).*jax.vmap'),
    (gcv({"x": N(0, 1)}, {**NOISE, "z": P([0, 1])}), r'q\["z"\] must describe a scalar.*jax.vmap'),
    (gcv({"x": N(0, 1)}, {**NOISE, "κ": P(1)}), '"kappa" is given twice'),
    (gcv({"x": N(0, 1)}, {**NOISE, "z": P(np.nan)}), r'q\["z"\] must be a finite value.*flat_like'),
    (gcv({"x": N(0, 1)}, {**NOISE, "z": mp.flat_like(N(0, 1))}), r'q\["z"\] must be a proper distribution'),
    (gcv({"x": NO_MOMENTS}), r'm\["x"\] must be reducible to a normal'),
    (gcv(None, {"y,x": V3, "kappa": P(1), "omega": P(0)}, "z"), "must be a joint of 2 members"),
    (softdot("gamma", theta=V2, y_x=V4), 'must be one longer than "theta"'),
    (softdot("gamma", theta=V2, x=V2, y=V2), r'q\["y"\] must describe a scalar'),
    (softdot("y", theta=N(0, 1), x=V2, gamma=GAMMA), "both be scalars, or vectors of one length"),
    (softdot("y", theta=V2, x=P(np.ones((5, 2))), gamma=GAMMA), "plate_message"),
    (softdot("y", theta=V2, x=V2, gamma=P(-1)), r'q\["gamma"\] must be a precision above 0'),
    (transition({"in": HALF}, P([[0.9, 0.1], [0.2, 0.8]])), "transpose it"),
    (transition({"in": HALF}, P([[0.99, 0.01], [0.02, 0.98]])), "transpose it"),
    (transition({"in": HALF}, P([[9, 2], [1, 8]])), "sum of 1 along its first axis"),
    (transition({"in": HALF}, P([[1.1, 0.2], [-0.1, 0.8]])), "each at least 0"),
    (transition({"in": P(1)}), r"PointMass.category\(index, size\)"),
    (transition({"in": P([0.3, 0.7])}), r"one-hot vector.*Categorical\(...\) for probabilities"),
    (transition({"in": P([1, 1])}), "one-hot vector"),
    (transition({"in": P(np.eye(2))}), "jax.vmap"),
    (transition({"in": C([0.2, 0.3, 0.5])}), r'"in" must have shape \(2,\)'),
    (transition({"in": HALF}, P(np.full((2, 2, 3), 0.5))), "Give an input for each T"),
    (flow(V3), "has length 3.*dim, 2"),
    (flow(V2, mp.FlowApproximation(FLOW.model, mp.Unscented(3))), "Unscented's dim, 3"),
    (flow(mp.flat_like(V2)), r'm\["in"\] must be a proper distribution'),
    (lambda: mp.FlowApproximation(FLOW.model.model), r"Call its .compile\(params\) first"),
    (lambda: mp.message(N, "out", m={"mean": N(0, 1)}, q={"v": mp.GammaShapeRate(1, 1)}), "shape above 1"),
    (lambda: mp.message(N, "out", m={"mean": N(0, 1), "precision": P(1)}), r"it has out, mean \(μ\), variance \(v\)"),
    (lambda: mp.message(N, "out", m={"mean": N(0, 1), "v": P(-1)}), "must be at least 0"),
    (lambda: mp.message(V, "out", m={"mean": V3, "Σ": P(np.eye(2))}), "must be d × d"),
    (lambda: mp.message(V, "out", m={"mean": V2, "Σ": P([[1, 2], [2, 1]])}), "positive semi-definite"),
    (plate(), r'q\["y"\] must be a finite value.*weight of 0'),
    (plate(weights=[1, -1]), "`weights` must be finite and at least 0"),
    (plate(weights=[1, 0, 0]), r"weights has \(3,\)"),
    (plate(over="theta"), "`over` must name the inputs"),
    (plate(over=("y", "x", "gamma")), r'q\["gamma"\] has none'),
    (plate(over="y"), "plate_message with `over`"),
]


@pytest.mark.parametrize(("call", "text"), NOT_FOUND, ids=[text for _, text in NOT_FOUND])
def test_no_rule(call, text):
    with pytest.raises(mp.RuleNotFoundError, match=text):
        call()


@pytest.mark.parametrize(("call", "text"), BAD_INPUT, ids=[text for _, text in BAD_INPUT])
def test_bad_input_in_a_few_lines(call, text):
    with pytest.raises(mp.RuleInputError, match=text) as caught:
        call()
    shown = "".join(traceback.format_exception(caught.value))
    assert "/jax/" not in shown
    assert len(str(caught.value).splitlines()) <= 3


def test_constants_are_checked_under_jit():
    def step(belief):
        return mp.message(mp.DiscreteTransition, "out", m={"in": belief}, q={"a": P([[0.9, 0.1], [0.2, 0.8]])})

    with pytest.raises(mp.RuleInputError, match="transpose"):
        jax.jit(step)(HALF)
    with pytest.raises(ValueError, match="`variance` must be finite and at least 0"):
        jax.jit(lambda mean: N(mean, -1.0))(np.zeros(3))


def test_columns_typed_to_two_decimals_pass():
    close(transition({"in": C([0.33, 0.33, 0.33])}, P(np.full((3, 3), 0.33)))().probs, [1 / 3] * 3)


def test_categories_count_from_zero():
    with pytest.raises(ValueError, match=r"from 0 to 2; categories count from 0\. Got 3"):
        P.category(3, 3)
    assert np.isnan(jax.jit(lambda index: P.category(index, 3).value)(3)).all()
