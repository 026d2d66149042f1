"""The Flow node and its algorithm."""

from .algorithm import FlowApproximation, Linearization, Unscented
from .rules import Flow

__all__ = ["Flow", "FlowApproximation", "Linearization", "Unscented"]
