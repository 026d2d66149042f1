"""Two fits, and a program that runs one process's share of them: `python -m ... ADDRESS RANK`."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from mprules_jax.models import hmm, regression


def inputs():
    rng = np.random.default_rng(0)
    x, states = rng.normal(size=(4000, 4)), np.arange(1100) // 50 % 2
    y = x @ [1, 2, 3, 4] + rng.normal(size=4000)
    return np.float32(x), np.float32(y), np.int32(rng.random((8, 1100)) < 0.1 + 0.7 * states)


def fits(x, y, symbols):
    chain = hmm.fit(symbols, 2, key=0, n_symbols=2, restarts=1, max_iterations=10, tolerance=None)
    return regression.fit(x, y).theta.mean, chain.transition.concentration, chain.free_energy


if __name__ == "__main__":
    address, rank = sys.argv[1], int(sys.argv[2])
    jax.distributed.initialize(
        address, 2, rank, coordinator_bind_address=address, cluster_detection_method="deactivate"
    )
    sharding = NamedSharding(Mesh(jax.devices(), "data"), PartitionSpec("data"))
    own = [jax.make_array_from_process_local_data(sharding, np.split(array, 2)[rank]) for array in inputs()]
    print(json.dumps([np.asarray(result).tolist() for result in fits(*own)]))
