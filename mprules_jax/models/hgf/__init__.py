"""The hierarchical Gaussian filter: a stack of GCV nodes, each level setting the volatility of the one below."""

from .inference import Result, filter, smooth
from .learning import Fit, fit
from .online import Report, init, step

__all__ = ["Fit", "Report", "Result", "filter", "fit", "init", "smooth", "step"]
