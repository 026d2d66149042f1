"""Every line of the values computed by ReactiveMP.jl."""

import jax
import pytest

import mprules_jax as mp
from tests.helpers import close, near, reference, same

FILES = ["gcv", "softdot", "discrete_transition", "flow", "products"]
LINES = [line for name in FILES for line in reference(name)]


def build(item):
    fields = {name: value for name, value in item.items() if name != "type"}
    if item["type"] == "FactorizedCluster":
        return mp.FactorizedCluster({key: build(block) for key, block in item["blocks"].items()})
    if item["type"] == "ExponentialLinearQuadratic":
        method = mp.GaussHermiteCubature(item["gauss_hermite_points"])
        return mp.ExponentialLinearQuadratic(*(item[name] for name in "abcd"), method)
    return getattr(mp, item["type"])(**fields)


def build_algorithm(item):
    if item is None:
        return None
    if "gauss_hermite_points" in item:
        return mp.GCVApproximation(mp.GaussHermiteCubature(item["gauss_hermite_points"]))
    layers = [
        mp.PermutationLayer(layer["indices"])
        if layer["type"] == "Permutation"
        else mp.AdditiveCouplingLayer(getattr(mp, layer["flow"] + "Flow")(), layer["partition_dim"], permute=False)
        for layer in item["layers"]
    ]
    method = mp.Linearization() if item["method"] == "Linearization" else mp.Unscented(**item["method"]["Unscented"])
    return mp.FlowApproximation(mp.FlowModel(item["dim"], layers).compile(item["params"]), method)


def compute(line):
    kind, algorithm = line["kind"], build_algorithm(line.get("algorithm"))
    if kind == "product":
        return mp.product(build(line["left"]), build(line["right"]))
    if kind == "entropy":
        return build(line["dist"]).entropy()
    if kind == "flow_eval":
        every = jax.jit(lambda flow: {name: getattr(flow, name)(line["input"]) for name in line["expected"]})
        return every(algorithm.model)
    inputs = {side: {key: build(item) for key, item in line[side].items()} for side in "mq" if side in line}
    target = [line["target"]] if "target" in line else []
    return getattr(mp, kind)(getattr(mp, line["node"]), *target, **inputs, algorithm=algorithm)


@pytest.mark.parametrize("line", LINES, ids=lambda line: line["id"])
def test_line(line, x64):
    got, expected = compute(line), line["expected"]
    tolerance = 1e-4 if "'alpha': 0.001," in str(line.get("algorithm")) else 1e-8
    if not isinstance(expected, dict):
        near(got, expected, tolerance)
    elif "type" not in expected:
        for name in expected:
            near(got[name], expected[name], tolerance)
    else:
        same(got, build(expected), tolerance)
        if expected["type"] == "ExponentialLinearQuadratic":
            near([got.mean, got.variance], [expected["mean"], expected["variance"]], tolerance)
        if line.get("node") in ("Flow", "DiscreteTransition"):
            assert type(got).__name__ == expected["type"]


@pytest.mark.parametrize("line", reference("elq_exact"), ids=lambda line: line["id"])
def test_default_quadrature_meets_exact_moments(line, dtype):
    got = mp.ExponentialLinearQuadratic(*(line[name] for name in "abcd"))
    if line["prior"]:
        got = mp.product(mp.NormalMeanVariance(**line["prior"]), got)
    expected = line["expected"]
    close(got.mean, expected["mean"], 0, line["tolerance"] * expected["variance"] ** 0.5)
    close(got.variance, expected["variance"], line["tolerance"])
