"""How a normal is carried through a flow."""

import dataclasses
import functools
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...dispatch import Algorithm, RuleInputError
from ...distributions.interop import is_distrax
from ...flows import CompiledFlowModel, FlowModel
from ...numerics.arrays import checked_size, is_concrete
from ...numerics.gaussian_maps import Affine, sigma_points, taylor, with_curvature

LIMIT_ALPHA = 0.02
"""Up to here, the limit α → 0 is closer to the unscented transform than its own sums are in float32."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Linearization:
    """N(f(m), J Σ Jᵀ), with the Jacobian J at the mean."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Unscented:
    """The unscented transform, with sigma points from the symmetric square root. `dim` is only checked.

    For `alpha` up to 0.02 it is computed as its limit α → 0, from second derivatives.
    """

    dim: int | None = None
    _: dataclasses.KW_ONLY
    alpha: float = 1e-3
    beta: float = 2.0
    kappa: float = 0.0

    def __post_init__(self) -> None:
        if self.dim is not None:
            checked_size(self.dim, "dim")
        for name in ("alpha", "beta", "kappa"):
            value = getattr(self, name)
            if not is_concrete(value) or not math.isfinite(value) or (name == "alpha" and value <= 0):
                raise ValueError(
                    f"Unscented: `{name}` must be a plain finite number, and `alpha` above 0; got {value}."
                )
            object.__setattr__(self, name, float(value))


def _is_bijector(value: Any) -> bool:
    return is_distrax(value, "Bijector")


class FlowApproximation(Algorithm):
    """The Flow node's algorithm: a `model`, and the `method`, `Linearization()` or `Unscented()`.

    The model is a `CompiledFlowModel`, a distrax bijector, or an equinox module with `forward` and
    `backward`. A module's functions become static, so plain `jax.jit` takes the algorithm.
    """

    arrays: Any
    method: Linearization | Unscented = eqx.field(static=True)
    statics: tuple[Any, ...] | None = eqx.field(static=True)
    foreign: bool = eqx.field(static=True)

    def __init__(self, model: Any, method: Linearization | Unscented = Linearization()) -> None:
        if not (
            _is_bijector(model)
            or (isinstance(model, eqx.Module) and hasattr(model, "forward") and hasattr(model, "backward"))
        ):
            fix = " Call its .compile(params) first." if isinstance(model, FlowModel) else ""
            raise RuleInputError(
                "FlowApproximation: `model` must be a CompiledFlowModel, a distrax bijector, or an equinox "
                f"module with `forward` and `backward`; got {type(model).__name__}.{fix}"
            )
        if not isinstance(method, Linearization | Unscented):
            raise RuleInputError(f"FlowApproximation: `method` must be Linearization() or Unscented(); got {method!r}.")
        leaves, structure = jax.tree.flatten(model, is_leaf=_is_bijector)
        self.method, self.foreign = method, any(map(_is_bijector, leaves))
        statics = tuple(None if eqx.is_array(leaf) or _is_bijector(leaf) else leaf for leaf in leaves)
        if all(static is None for static in statics):
            self.arrays, self.statics = model, None
        else:
            self.arrays = [leaf if static is None else None for leaf, static in zip(leaves, statics, strict=True)]
            self.statics = (structure, *statics)

    @property
    def model(self) -> Any:
        """The flow, as it was given."""
        if self.statics is None:
            return self.arrays
        structure, *statics = self.statics
        return structure.unflatten([a if s is None else s for a, s in zip(self.arrays, statics, strict=True)])

    @property
    def cacheable(self) -> bool:
        return not self.foreign

    def apply(self, point: Float[Array, " d"], backward: bool = False) -> Float[Array, " d"]:
        """f(point), or f⁻¹(point)."""
        model = self.model
        with jax.default_matmul_precision("highest"):
            image = (
                (model.inverse if _is_bijector(model) else model.backward)(point) if backward else model.forward(point)
            )
        if jnp.shape(image) != point.shape:
            raise RuleInputError(
                f"Flow: the model must keep a vector's shape, but maps {point.shape} to {jnp.shape(image)}."
            )
        return image.astype(point.dtype)

    def linearise(self, mean: Float[Array, " d"], covariance: Float[Array, "d d"], backward: bool = False) -> Affine:
        """The affine map and noise that stand for the flow, or its inverse, on N(mean, covariance)."""
        model, method, function = self.model, self.method, functools.partial(self.apply, backward=backward)
        self._check_length(len(mean), backward)
        if isinstance(method, Unscented) and method.alpha > LIMIT_ALPHA:
            return sigma_points(function, mean, covariance, method.alpha, method.beta, method.kappa)
        beta = method.beta if isinstance(method, Unscented) else None
        if not isinstance(model, CompiledFlowModel) or (beta is None and model.model.written_out):
            return taylor(function, mean, covariance, beta)
        start = (covariance,) if beta is None else (covariance, jnp.zeros_like(mean))
        image, carried, shift = model.carry(mean, *start, backward=backward)
        assert carried is not None
        return with_curvature(image, carried, jax.jacfwd(function)(mean), shift, beta)

    def _check_length(self, length: int, backward: bool) -> None:
        side = f'Flow: m["{"out" if backward else "in"}"] has length {length}'
        for owner in (self.model, self.method):
            if isinstance(owner, CompiledFlowModel | Unscented) and owner.dim not in (None, length):
                raise RuleInputError(f"{side}, but must have the {type(owner).__name__}'s dim, {owner.dim}.")
        if isinstance(self.method, Unscented) and length + self.method.kappa <= 0:
            raise RuleInputError(f"{side}, so Unscented's `kappa` must be above −{length}.")

    def __repr__(self) -> str:
        model = self.model if isinstance(self.model, CompiledFlowModel) else f"{type(self.model).__name__}(...)"
        return f"FlowApproximation({model}, method={self.method})"
