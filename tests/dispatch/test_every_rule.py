"""Walks the rule table, so that no rule can be left out."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mprules_jax as mp
from mprules_jax.dispatch.evaluation import evaluate
from tests.calls import RULES, call_for
from tests.helpers import check_gradient, same

every_rule = pytest.mark.parametrize(("node", "rule"), RULES, ids=[repr(rule)[:150] for _, rule in RULES])


@every_rule
def test_same_outside_jit_under_jit_and_vmap_and_in_float32(node, rule, x64):
    (function, first), (_, second) = call_for(node, rule), call_for(node, rule, seed=1)
    plain = [function(first), function(second)]
    same(jax.jit(function)(first), plain[0], 1e-12)
    mapped = jax.vmap(function)(jax.tree.map(lambda *leaves: np.stack(leaves), first, second))
    for index, expected in enumerate(plain):
        same(jax.tree.map(lambda leaf, index=index: jnp.asarray(np.asarray(leaf)[index]), mapped), expected, 1e-11)
    single = function(jax.tree.map(lambda leaf: jnp.asarray(np.float32(leaf)), first))
    assert {leaf.dtype for leaf in jax.tree.leaves(single)} == {np.dtype("float32")}
    same(single, plain[0], 1e-5)


@every_rule
def test_gradient_agrees_with_finite_differences(node, rule, x64):
    function, inputs = call_for(node, rule)
    check_gradient(function, (inputs,), 2e-6)


@every_rule
def test_the_call_reaches_its_rule_and_lowers_for_cuda_and_tpu(node, rule):
    function, inputs = call_for(node, rule)
    target = {("*",): "out,in", ("T*",): "T1", (): None}.get(rule.target, ",".join(rule.target))
    spec, chosen = mp.nodespec(node), []
    arguments = (inputs.get("m", {}), inputs["q"], inputs.get("algorithm"))
    jax.eval_shape(lambda: chosen.append(evaluate(spec, rule.kind, target, *arguments)[1]))
    assert chosen == [rule]
    text = jax.export.export(jax.jit(function), platforms=["cuda", "tpu"])(inputs).mlir_module()
    assert "callback" not in text
    assert all("HIGHEST" in line for line in text.splitlines() if "stablehlo.dot_general" in line)
