"""The nodes. Importing one fills its part of the rule table."""

from . import normal
from .discrete_transition import DiscreteTransition
from .flow import Flow, FlowApproximation, Linearization, Unscented
from .gcv import GCV, GCVApproximation, GCVMomentMatching
from .softdot import SoftDot, softdot

__all__ = [
    "GCV",
    "DiscreteTransition",
    "Flow",
    "FlowApproximation",
    "GCVApproximation",
    "GCVMomentMatching",
    "Linearization",
    "SoftDot",
    "Unscented",
    "normal",
    "softdot",
]
