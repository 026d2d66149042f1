"""Gaussian state-space models, whose transition and observation are each a matrix or a Flow node."""

from .inference import Result, filter, smooth
from .online import State, init, step

__all__ = ["Result", "State", "filter", "init", "smooth", "step"]
