"""The GCV node and its two algorithms."""

import equinox as eqx

from ...dispatch import Algorithm, Interface, node
from ...distributions.exponential_linear_quadratic import (
    AdaptiveQuadrature,
    Quadrature,
    checked_quadrature,
    has_moments,
)


class GCVApproximation(Algorithm):
    """The variational rules. `method` integrates the messages to z, κ and ω."""

    method: Quadrature = eqx.field(static=True, default=AdaptiveQuadrature(), converter=checked_quadrature)


class GCVMomentMatching(Algorithm):
    """Belief propagation for known κ and ω: the exact factor is integrated over z, and moments are matched."""


@node(
    Interface("y", ndim=(0,), checks=(has_moments,)),
    Interface("x", ndim=(0,), checks=(has_moments,)),
    Interface("z", ndim=(0,)),
    Interface("kappa", ("κ",), ndim=(0,)),
    Interface("omega", ("ω",), ndim=(0,)),
    algorithm=GCVApproximation(),
)
class GCV:
    """Gaussian controlled variance: y ~ N(x, exp(κz + ω))."""
