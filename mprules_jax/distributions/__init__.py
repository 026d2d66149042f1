"""Distributions as pytrees, and the operations on them."""

from .base import Distribution
from .cluster import FactorizedCluster
from .dirichlet import DirichletCollection
from .discrete import Categorical, Contingency, Discrete
from .divergence import kl_divergence
from .exponential_linear_quadratic import AdaptiveQuadrature, ExponentialLinearQuadratic, GaussHermiteCubature
from .forms import convert, flat_like
from .gamma import Gamma, GammaShapeRate, GammaShapeScale
from .interop import from_distrax, to_distrax
from .joints import marginalize
from .mv_normal import (
    MultivariateNormal,
    MvNormalMeanCovariance,
    MvNormalMeanPrecision,
    MvNormalMeanPrecisionRoot,
    MvNormalWeightedMeanPrecision,
)
from .normal import Normal, NormalMeanPrecision, NormalMeanVariance, NormalWeightedMeanPrecision, UnivariateNormal
from .point_mass import PointMass
from .products import product, product_with_evidence
from .residual_normal import MvNormalResidual

__all__ = [
    "AdaptiveQuadrature",
    "Categorical",
    "Contingency",
    "DirichletCollection",
    "Discrete",
    "Distribution",
    "ExponentialLinearQuadratic",
    "FactorizedCluster",
    "Gamma",
    "GammaShapeRate",
    "GammaShapeScale",
    "GaussHermiteCubature",
    "MultivariateNormal",
    "MvNormalMeanCovariance",
    "MvNormalMeanPrecision",
    "MvNormalMeanPrecisionRoot",
    "MvNormalResidual",
    "MvNormalWeightedMeanPrecision",
    "Normal",
    "NormalMeanPrecision",
    "NormalMeanVariance",
    "NormalWeightedMeanPrecision",
    "PointMass",
    "UnivariateNormal",
    "convert",
    "flat_like",
    "from_distrax",
    "kl_divergence",
    "marginalize",
    "product",
    "product_with_evidence",
    "to_distrax",
]
