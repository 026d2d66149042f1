"""One call for each row of the rule table, made from the table itself."""

import functools
from typing import NamedTuple, get_args

import numpy as np

import mprules_jax as mp
from tests.helpers import random_covariance, random_flow, random_tensor

NODES = [mp.GCV, mp.DiscreteTransition, mp.SoftDot, mp.Flow]
NODES += [mp.NormalMeanVariance, mp.NormalMeanPrecision, mp.MvNormalMeanCovariance]
RULES = [(node, rule) for node in NODES for rule in mp.rule_coverage(node).rules]
SIZES = {"out": 3, "in": 4, "T1": 2}


class Call(NamedTuple):
    """`function(inputs)` reaches the rule, where `inputs` holds m, q and the algorithm."""

    function: object
    inputs: dict


def _example(node, key, family, rng):
    accepts = get_args(family) or (family,)
    if accepts == (mp.PointMass,):
        return mp.PointMass(random_covariance(rng, 2) if key == ("covariance",) else rng.uniform(0.5, 1))
    if mp.Gamma in accepts:
        return mp.GammaShapeRate(rng.uniform(2, 4), rng.uniform(1, 2))
    size = sum(1 if mp.nodespec(node).locate(name)[0].ndim == (0,) else 2 for name in key)
    if size == 1:
        return mp.NormalMeanVariance(rng.normal(), rng.uniform(0.2, 0.6))
    return mp.MvNormalMeanCovariance(rng.normal(size=size), random_covariance(rng, size))


def call_for(node, rule, seed=0):
    rng, target = np.random.default_rng(seed), {("*",): "out,in", ("T*",): "T1"}.get(rule.target, ",".join(rule.target))
    inputs = {side: {} for side in ("q" if rule.kind == "average_energy" else "mq")}
    for side, key, family in rule.reads:
        if node is not mp.DiscreteTransition:
            inputs[side][",".join(key)] = _example(node, key, family, rng)
        elif key == ("a",):
            inputs[side]["a"] = mp.DirichletCollection(1 + 9 * random_tensor(rng, *SIZES.values()))
    if node is mp.DiscreteTransition:
        for name, size in SIZES.items():
            side = "m" if name != "T1" and any(read.side == "m" for read in rule.reads) else "q"
            if name != target:
                inputs[side][name] = mp.Categorical(random_tensor(rng, size))
    if rule.algorithm:
        inputs["algorithm"] = rule.algorithm(*([random_flow(2, seed=seed)] if node is mp.Flow else []))
    call = functools.partial(getattr(mp, rule.kind), node, *([target] if target else []))
    return Call(lambda inputs: call(**inputs), inputs)
