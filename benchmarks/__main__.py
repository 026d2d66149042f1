"""The benchmark command."""

import argparse
import importlib.metadata
import platform

import jax

from . import accuracy, peers, rules, scale, wide
from .jobs import JOBS

SUITES = {
    "peers": "whole jobs against hmmlearn, dynamax, pyhgf, scikit-learn and JAX by hand",
    "rules": "single rules against ReactiveMP.jl's times, and the overhead of a call",
    "accuracy": "the HGF's error against a particle filter, beside pyhgf's",
    "scale": "each job at ten times its size",
    "wide": "every model outside jit and under jit, vmap and grad, at other sizes",
}

parser = argparse.ArgumentParser("python -m benchmarks", epilog="; ".join(f"{k}: {v}" for k, v in SUITES.items()))
parser.add_argument("suite", nargs="?", default="peers", choices=SUITES)
parser.add_argument("--only", default="", help="run only the jobs whose names contain this")
parser.add_argument("--dtype", choices=["float64", "float32"], help="by default, both for peers and float64 otherwise")
parser.add_argument("--pyhgf", metavar="PYTHON", help="the interpreter of an environment that has pyhgf 0.3.2")
parser.add_argument("--plot", metavar="FILE", help="draw the ratios to the peers")
options = parser.parse_args()

jax.config.update("jax_enable_x64", options.dtype != "float32")
jobs, dtype = [job for job in JOBS if options.only in job.name], options.dtype or "float64"
print(f"Python {platform.python_version()}, JAX {importlib.metadata.version('jax')}, {jax.devices()[0].device_kind}\n")
if options.suite == "peers":
    peers.report(jobs, [options.dtype] if options.dtype else ["float64", "float32"], options.pyhgf, options.plot)
elif options.suite == "rules":
    rules.report()
elif options.suite == "accuracy":
    accuracy.report(options.pyhgf)
elif options.suite == "scale":
    scale.report(jobs, dtype)
else:
    wide.report(options.only)
