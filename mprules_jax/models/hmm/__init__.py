"""Hidden Markov models: chains of DiscreteTransition nodes."""

from .inference import Filtered, Path, Smoothed, filter, log_evidence, sample_paths, smooth, viterbi
from .learning import Fit, fit
from .normal_wishart import NormalWishart
from .observations import Simulation, log_likelihoods, simulate
from .online import State, forecast, init, step
from .restarts import Parameters

__all__ = [
    "Filtered",
    "Fit",
    "NormalWishart",
    "Parameters",
    "Path",
    "Simulation",
    "Smoothed",
    "State",
    "filter",
    "fit",
    "forecast",
    "init",
    "log_evidence",
    "log_likelihoods",
    "sample_paths",
    "simulate",
    "smooth",
    "step",
    "viterbi",
]
