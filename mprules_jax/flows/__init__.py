"""Flow models: invertible maps built from coupling and permutation layers."""

from .couplings import PlanarFlow, RadialFlow
from .layers import AdditiveCouplingLayer, InputLayer, PermutationLayer
from .model import CompiledFlowModel, FlowModel

__all__ = [
    "AdditiveCouplingLayer",
    "CompiledFlowModel",
    "FlowModel",
    "InputLayer",
    "PermutationLayer",
    "PlanarFlow",
    "RadialFlow",
]
