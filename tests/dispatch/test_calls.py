"""What every call offers: keys, clusters, float types, caching, plates and cards."""

import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import mprules_jax as mp
from tests.calls import RULES, call_for
from tests.helpers import assert_finite, close, near, random_covariance, random_flow, random_tensor, same, total

N, P, C, V = mp.NormalMeanVariance, mp.PointMass, mp.Categorical, mp.MvNormalMeanCovariance


def test_keys_take_any_order_spacing_and_alias():
    rng = np.random.default_rng(0)
    mean, covariance, theta = rng.normal(size=3), random_covariance(rng, 3), P([0.5, -1.0])
    swapped = V(mean[[1, 2, 0]], covariance[np.ix_([1, 2, 0], [1, 2, 0])])
    expected = mp.message(mp.SoftDot, "gamma", q={"y,x": V(mean, covariance), "theta": theta})
    same(mp.message(mp.SoftDot, "γ", q={"x, y": swapped, "θ": theta}), expected)


def test_a_marginal_follows_its_key():
    m, q = {"y": N(1, 2), "x": V([0, 1], np.eye(2))}, {"theta": P([1, 2]), "gamma": P(3)}
    forwards, backwards = (mp.marginal(mp.SoftDot, key, m=m, q=q) for key in ("y,x", "x,y"))
    close(backwards.covariance, forwards.covariance[np.ix_([1, 2, 0], [1, 2, 0])])
    same(mp.marginalize(backwards, "x,y", keep="y"), mp.marginalize(forwards, "y,x", keep="y"))
    same(
        *(
            mp.message(mp.SoftDot, "gamma", q={k: j, "theta": q["theta"]})
            for k, j in (("y,x", forwards), ("x,y", backwards))
        )
    )


def test_observed_members_are_split_off_and_accepted_again():
    noise = {"z": P(0), "kappa": P(1), "omega": P(0)}
    joint = mp.marginal(mp.GCV, "y,x", m={"y": P(2), "x": N(0, 1)}, q=noise)
    same(joint, mp.FactorizedCluster({"y": P(2), "x": N(1, 0.5)}))
    close(mp.average_energy(mp.GCV, q={"y,x": joint, **noise}), (np.log(2 * np.pi) + 1.5) / 2)


def test_whole_numbers_lists_and_pandas_are_floats():
    def result(theta):
        return mp.message(mp.SoftDot, "y", m={"x": V([1, 2], [[2, 0], [0, 1]])}, q={"theta": P(theta), "gamma": P(2)})

    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for theta in ([0, 1], (False, True), np.array([0.0, 1.0]), jnp.arange(2), pd.Series([0, 1], dtype="Int64")):
            assert result(theta).mean.dtype == jnp.float32
            same(result(theta), N(2, 1.5))


def test_python_numbers_do_not_promote_float32(x64):
    out = mp.message(N, "out", m={"mean": N(np.float32(1), 2)}, q={"variance": P(1.0)})
    assert out.mean.dtype == out.variance.dtype == jnp.float32


def test_new_values_cause_no_new_trace(dtype):
    model, events = random_flow(3).model, []

    def listen(event, *_, **__):
        events.append(event)

    def run(seed):
        rng = np.random.default_rng(seed)
        algorithm = mp.FlowApproximation(model.compile(rng.normal(size=model.nr_params)))
        return mp.message(mp.Flow, "out", m={"in": V(rng.normal(size=3), np.eye(3))}, algorithm=algorithm)

    with jax.check_tracer_leaks(False):
        first = run(0)
        jax.monitoring.register_event_duration_secs_listener(listen)
        others = [run(seed) for seed in range(1, 10)]
        jax.monitoring.unregister_event_duration_listener(listen)
    assert not events
    assert not np.allclose(first.mean, others[-1].mean)


MESSAGES = [(n, r) for n, r in RULES if r.kind == "message" and n is not mp.Flow and r.target != ("kappa",)]


@pytest.mark.parametrize(("node", "rule"), MESSAGES, ids=[repr(rule)[:150] for _, rule in MESSAGES])
def test_a_plate_is_the_product_of_its_messages(node, rule, x64):
    calls = [call_for(node, rule, seed) for seed in range(3)]
    calls[2].inputs.update(jax.tree.map(lambda leaf: np.full(leaf.shape, np.nan), calls[2].inputs))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *(call.inputs for call in calls))
    first, second = (call.function(call.inputs) for call in calls[:2])
    target, over = ",".join(rule.target).replace("*", "1"), [*stacked["m"], *stacked["q"]]
    got = mp.plate_message(node, target, over=over, weights=[2, 1, 0], **stacked)
    prior = [N(0.0, 1.0)] if isinstance(got, mp.ExponentialLinearQuadratic) else []
    same(mp.product(*prior, got), mp.product(*prior, first, first, second), 1e-6 if prior else 1e-10)


def test_a_plate_shares_the_inputs_outside_over(x64):
    rng = np.random.default_rng(0)
    y, x = rng.normal(size=5), V(rng.normal(size=2), random_covariance(rng, 2))
    got = mp.plate_message(mp.SoftDot, "θ", over="y", q={"y": P(y), "x": x, "γ": P(2)})
    same(got, mp.product(*(mp.message(mp.SoftDot, "θ", q={"y": P(one), "x": x, "γ": P(2)}) for one in y)), 1e-12)
    out, before = random_tensor(rng, 3, 5).T, random_tensor(rng, 2)
    counts = mp.plate_message(mp.DiscreteTransition, "a", over="out", q={"out": C(out), "in": C(before)})
    close(counts.concentration, 1 + np.outer(out.sum(0), before), 1e-12)


@pytest.mark.parametrize("weights", [[1.0, 0.0], [0.0, 0.0]])
def test_a_weight_of_zero_keeps_nan_out_of_the_gradient(weights):
    def message(x, y, gamma, weights):
        q = {"x": P(x), "y": P(y), "gamma": P(gamma)}
        return total(mp.plate_message(mp.SoftDot, "theta", over=("x", "y"), q=q, weights=weights))

    inputs = (np.array([[1, 2], [np.nan, 1]]), np.array([1, np.nan]), 2.0, np.array(weights))
    assert_finite(jax.value_and_grad(message, (0, 1, 2, 3))(*inputs))


def test_a_large_plate_builds_no_message_per_node():
    def message(x, y):
        return mp.plate_message(
            mp.SoftDot, "theta", over=("x", "y"), q={"x": P(x), "y": P(y), "gamma": P(2)}, weights=y
        )

    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((10**5, 128), (10**5,)))
    assert jax.jit(message).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 3e8


def test_many_factors_meet_their_normal_in_one_quadrature(dtype):
    gaps = np.random.default_rng(0).normal(0, 30, 5000)
    q = {"y": P(gaps), "x": P(0), "z": P(0), "kappa": P(1)}
    posterior = mp.product(N(0, 1), mp.plate_message(mp.GCV, "omega", over="y", q=q))
    grid = np.linspace(6, 8, 20001)
    logs = -(grid**2 + len(gaps) * grid + np.sum(gaps**2) * np.exp(-grid)) / 2
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    near(posterior.mean, weights @ grid, 1e-5)
    close(posterior.variance, weights @ (grid - weights @ grid) ** 2, 1e-3)


def test_a_card_shows_the_inputs_the_rule_and_the_result():
    card = mp.explain(mp.GCV, "y", m={"x": N(1, 2)}, q={"z": P(0), "κ": P(1), "ω": P(0)})
    same(card.result, N(1, 3))
    assert "m(x) ───▶┤ NormalMeanVariance(mean=1, variance=2)" in str(card)
    assert "q(κ) - -▶┤ PointMass(value=1)" in str(card)
    assert "result: NormalMeanVariance(mean=1, variance=3)" in str(card)
    assert card.rule.summary in str(card)
    assert card._repr_html_().count("stroke-dasharray") == 3
    joint = mp.explain(
        mp.DiscreteTransition, "out,in", m={"out": C([1, 0]), "in": C([0.5, 0.5])}, q={"a": P(np.eye(2))}
    )
    assert "the marginal of out,in" in str(joint)


def test_specs_and_coverage_print_from_the_table():
    assert "kappa (κ)" in str(mp.nodespec(mp.GCV))
    assert "algorithm: must be named" in str(mp.nodespec(mp.Flow))
    coverage = mp.rule_coverage(mp.SoftDot)
    assert len(coverage.rules) == 11
    assert ("message to y", "m(x)", "q(theta) q(gamma)") in coverage.rows
    assert coverage._repr_html_().count("<tr>") == 12


def test_names_stay_text_in_html():
    @mp.node("<b>", mp.Interface("a&b", ("<img src=x>",)))
    class Marked: ...

    @mp.message_rule(Marked, "<b>", m={"a&b": mp.Normal})
    def copy(other):
        """<script>alert(1)</script>"""
        return other

    for card in (mp.nodespec(Marked), mp.rule_coverage(Marked), mp.explain(Marked, "<b>", m={"<img src=x>": N(0, 1)})):
        html = card._repr_html_()
        assert "&lt;b&gt;" in html
        assert not any(tag in html for tag in ("<b>", "<img", "<script"))


def test_importing_changes_no_setting_and_leaves_distrax_out():
    program = (
        "import sys, jax, equinox; before = dict(jax.config.values); import mprules_jax, mprules_jax.models; "
        "assert dict(jax.config.values) == before; assert not {'distrax', 'matplotlib', 'tqdm'} & set(sys.modules); "
        "jax.config.update('jax_num_cpu_devices', 2)"  # which fails once a back end has started
    )
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
