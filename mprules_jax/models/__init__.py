"""Whole-series inference, composed from the rules."""

from . import hgf, hmm, regression, state_space

__all__ = ["hgf", "hmm", "regression", "state_space"]
