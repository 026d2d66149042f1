"""Observed and flat inputs on every interface are the limits of narrow and wide ones."""

from typing import get_args

import jax
import numpy as np
import pytest

import mprules_jax as mp
from tests.calls import RULES, call_for
from tests.helpers import assert_finite, close, near, same, total

CONTINUOUS = [(node, rule) for node, rule in RULES if node is not mp.DiscreteTransition and rule.kind != "marginal"]
THROUGH = [(n, r) for n, r in RULES if n not in (mp.DiscreteTransition, mp.Flow) and r.kind in ("message", "marginal")]
THROUGH = [
    (node, rule) for node, rule in THROUGH if rule.reads[0].side == "m" and rule.algorithm is not mp.GCVMomentMatching
]


def replaced(inputs, side, key, dist):
    return inputs | {side: inputs[side] | {key: dist}}


def scaled(normal, factor):
    return type(normal)(normal.mean, np.asarray(normal.covariance) * factor)


@pytest.mark.parametrize(("node", "rule"), CONTINUOUS, ids=[repr(rule)[:150] for _, rule in CONTINUOUS])
def test_observed(node, rule, x64):
    function, inputs = call_for(node, rule)
    keys = [(side, key[0]) for side, key, family in rule.reads if len(key) == 1 and mp.PointMass in get_args(family)]
    keys = [(side, key) for side, key in keys if isinstance(inputs[side][key], mp.Normal)]
    points = narrow = inputs
    for side, key in keys:
        points = replaced(points, side, key, mp.PointMass(inputs[side][key].mean))
        narrow = replaced(narrow, side, key, scaled(inputs[side][key], 1e-12))
    if node is mp.Flow and rule.kind == "log_evidence":  # two points have no density
        points, narrow = (replaced(own, "m", "in", inputs["m"]["in"]) for own in (points, narrow))
    same(function(points), function(narrow), 1e-8)


@pytest.mark.parametrize(("node", "rule"), THROUGH, ids=[repr(rule)[:150] for _, rule in THROUGH])
def test_flat(node, rule, x64):
    function, inputs = call_for(node, rule)

    def natural(inputs):
        result = function(inputs)
        return [result.weighted_mean, result.precision]

    both = jax.jit(jax.value_and_grad(lambda inputs: (total(natural(inputs)), natural(inputs)), has_aux=True))
    for key, message in inputs["m"].items():
        flat = mp.flat_like(message)
        (_, got), slope = both(replaced(inputs, "m", key, flat))
        wide = mp.convert(scaled(message, 1e9), type(flat))
        (_, expected), expected_slope = both(replaced(inputs, "m", key, wide))
        same(got, expected, 1e-7)
        jax.tree.map(lambda a, b: near(a, b, 1e-6), slope, expected_slope)


@pytest.mark.parametrize("form", [mp.MvNormalWeightedMeanPrecision, mp.MvNormalMeanPrecision])
@pytest.mark.parametrize(
    ("precision", "theta", "variance"),
    [
        ([[0, 0], [0, 0]], [1, 2], np.inf),
        ([[1, 2], [2, 4]], [2, 4], 4.5),
        ([[1, 2], [2, 4]], [1, 0], np.inf),
        ([[0, 0], [0, 4]], [0, 0], 0.5),
        ([[0, 0], [0, 1e8]], [0, 1e4], 1.5),
    ],
)
def test_a_singular_x_through_an_observed_theta(form, precision, theta, variance, dtype):
    def message(x, theta):
        return mp.message(mp.SoftDot, "y", m={"x": x}, q={"theta": theta, "gamma": mp.PointMass(2)})

    inputs = (form([0, 0], precision), mp.PointMass(theta))
    close(message(*inputs).precision, 1 / variance, 1e-5, 1e-7)
    assert_finite(jax.grad(lambda *args: message(*args).precision, (0, 1))(*inputs))


@pytest.mark.parametrize("form", [mp.NormalMeanVariance, mp.NormalMeanPrecision, mp.NormalWeightedMeanPrecision])
def test_a_message_keeps_its_form(form):
    x, one = mp.convert(mp.NormalMeanVariance(1, 2), form), mp.PointMass(1)
    for result in (
        mp.message(mp.GCV, "y", m={"x": x}, q={"z": one, "kappa": one, "omega": mp.PointMass(-1)}),
        mp.message(mp.SoftDot, "y", m={"x": x}, q={"theta": one, "gamma": one}),
        mp.message(mp.NormalMeanPrecision, "mean", m={"out": x}, q={"precision": one}),
    ):
        assert type(result) is form
        same(result, mp.NormalMeanVariance(1, 3))
