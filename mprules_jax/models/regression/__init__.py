"""Bayesian linear regression: a plate of SoftDot nodes."""

from .learning import Fit, fit, posterior, predict
from .statistics import Statistics, init, step

__all__ = ["Fit", "Statistics", "fit", "init", "posterior", "predict", "step"]
