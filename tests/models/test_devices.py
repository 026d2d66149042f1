"""Other back ends, several devices, and several processes."""

import functools
import json
import math
import re
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import mprules_jax as mp
from mprules_jax.models import hgf, hmm, regression, state_space
from tests.helpers import ROOT, close, random_flow, same
from tests.models.two_processes import fits, inputs

CHAIN = ([0.5, 0.5], [[0.9, 0.2], [0.1, 0.8]])
VOLATILE = {"kappa": 1, "omega": 0, "top_variance": 0.1, "noise_variance": 0.1}
LINEAR = {"initial": mp.MvNormalMeanCovariance([0, 0], np.eye(2))}
LINEAR |= dict.fromkeys(["transition", "observation", "transition_covariance", "observation_covariance"], np.eye(2))
MODELS = {
    **{name: functools.partial(getattr(hmm, name), *CHAIN) for name in ("filter", "smooth", "log_evidence", "viterbi")},
    "parallel smooth": functools.partial(hmm.smooth, *CHAIN, parallel=True),
    "paths": functools.partial(hmm.sample_paths, *CHAIN, key=0),
    **{
        e: functools.partial(hmm.fit, n_states=2, key=0, emission=e, n_symbols=2)
        for e in ("categorical", "gaussian", "poisson")
    },
    "hgf": functools.partial(hgf.smooth, **VOLATILE),
    "variational hgf": functools.partial(hgf.filter, **VOLATILE, algorithm=mp.GCVApproximation()),
    "hgf fit": hgf.fit,
    "regression": lambda x: regression.predict(regression.fit(x, x[:, 0], relevance=True), x),
    "parallel kalman": functools.partial(state_space.smooth, **LINEAR, parallel=True),
    "flow": functools.partial(
        state_space.smooth, **LINEAR | {"transition": mp.FlowApproximation(random_flow(2), mp.Unscented(alpha=1))}
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_lowers_for_cuda_and_tpu(name):
    exported = jax.export.export(jax.jit(MODELS[name]), platforms=["cuda", "tpu"])(np.ones((40, 2), np.float32))
    assert all("HIGHEST" in line for line in exported.mlir_module().splitlines() if "stablehlo.dot_general" in line)
    assert exported.platforms == ("cuda", "tpu")


def largest_transfer(compiled):
    """The most numbers in any one operation between devices."""
    shapes = re.findall(
        r"= (.*?) (?:all-reduce|all-gather|all-to-all|collective-permute)(?:-start)?\(", compiled.as_text()
    )
    return max(
        math.prod(map(int, re.findall(r"\d+", dims))) for line in shapes for dims in re.findall(r"\[(.*?)\]", line)
    )


def test_sharded_data_stay_where_they_are():
    sharded = jax.device_put(inputs(), NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data")))
    compiled = jax.jit(fits).lower(*sharded).compile()
    same(compiled(*sharded), fits(*inputs()), 1e-4)
    assert largest_transfer(compiled) <= 4 * 5 * 5  # one (d + 1) × (d + 1) root from each device


def test_a_fit_across_two_processes():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    command = [sys.executable, "-m", "tests.models.two_processes", address]
    processes = [
        subprocess.Popen([*command, str(rank)], cwd=ROOT, stdout=subprocess.PIPE, text=True) for rank in range(2)
    ]
    try:
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    for output in outputs:
        for got, expected in zip(json.loads(output.splitlines()[-1]), fits(*inputs()), strict=True):
            close(got, expected, 1e-4)
