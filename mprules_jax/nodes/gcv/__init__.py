"""The GCV node. Importing its rule modules fills the table."""

from . import moment_matching, variational
from .node import GCV, GCVApproximation, GCVMomentMatching

__all__ = ["GCV", "GCVApproximation", "GCVMomentMatching", "moment_matching", "variational"]
