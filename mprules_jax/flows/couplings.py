"""Coupling functions. Each is a structure only, and is given its parameters as a flat vector."""

import abc
import dataclasses
import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import is_concrete
from ..numerics.safe import safe_sqrt

RADIAL_FLOOR = 1e-4


class Coupling(abc.ABC):
    """A function from a block of a vector to a block of the same length. Instances are hashable."""

    @abc.abstractmethod
    def nr_params(self, block: int) -> int:
        """The number of parameters for blocks of this length."""

    @abc.abstractmethod
    def __call__(self, params: Float[Array, " n"], x: Float[Array, " block"]) -> Float[Array, " block"]:
        """The function's value."""

    def draw(self, key: PRNGKeyArray, block: int) -> Float[Array, " n"]:
        """Random parameters."""
        return jax.random.normal(key, (self.nr_params(block),))


@dataclasses.dataclass(frozen=True)
class PlanarFlow(Coupling):
    """f(x) = x + u · tanh(wᵀx + b), with parameters in the order u, w, b."""

    def nr_params(self, block: int) -> int:
        return 2 * block + 1

    def __call__(self, params: Float[Array, " n"], x: Float[Array, " block"]) -> Float[Array, " block"]:
        u, w, b = params[: len(x)], params[len(x) : -1], params[-1]
        return x + u * jnp.tanh(jnp.sum(w * x) + b)


@dataclasses.dataclass(frozen=True)
class RadialFlow(Coupling):
    """f(x) = x + β (x − z₀) / (α + ‖x − z₀‖), with parameters in the order z₀, α, β.

    α enters as max(|α|, 10⁻⁴), so that no gradient step makes a pole.
    """

    def nr_params(self, block: int) -> int:
        return block + 2

    def __call__(self, params: Float[Array, " n"], x: Float[Array, " block"]) -> Float[Array, " block"]:
        offset, alpha, beta = x - params[:-2], jnp.maximum(jnp.abs(params[-2]), RADIAL_FLOOR), params[-1]
        return x + beta * offset / (alpha + safe_sqrt(jnp.sum(offset**2)))

    def draw(self, key: PRNGKeyArray, block: int) -> Float[Array, " n"]:
        params = super().draw(key, block)
        return params.at[-2].set(0.5 + jnp.abs(params[-2]))


@dataclasses.dataclass(frozen=True)
class _Weights:
    """Stands for one float array of a module, with the mean and spread of its initial values."""

    shape: tuple[int, ...]
    mean: float = dataclasses.field(compare=False)
    deviation: float = dataclasses.field(compare=False)


@dataclasses.dataclass(frozen=True)
class _Constant:
    """Stands for an array of integers or booleans, which is part of the structure."""

    shape: tuple[int, ...]
    dtype: np.dtype
    data: bytes


@dataclasses.dataclass(frozen=True)
class ModuleCoupling(Coupling):
    """An equinox module's structure. Its parameters are its float arrays, flattened in pytree order."""

    name: str
    structure: Any = dataclasses.field(repr=False)
    leaves: tuple[Any, ...] = dataclasses.field(repr=False)

    @classmethod
    def of(cls, module: eqx.Module) -> "ModuleCoupling":
        """The structure of `module`, whose arrays must be concrete."""
        if not is_concrete(module):
            raise ValueError(
                "A coupling's module is only a template: build it outside jit, and tune the flow's `params`."
            )

        def stand_in(leaf: Any) -> Any:
            if not eqx.is_array(leaf):
                return leaf
            host = np.asarray(leaf)
            if eqx.is_inexact_array(leaf):
                return _Weights(host.shape, float(host.mean()) if np.ptp(host) == 0 else 0.0, _deviation(host))
            return _Constant(host.shape, host.dtype, host.tobytes())

        leaves, structure = jax.tree.flatten(module)
        return cls(type(module).__name__, structure, tuple(map(stand_in, leaves)))

    def nr_params(self, block: int) -> int:
        return sum(math.prod(leaf.shape) for leaf in self.leaves if isinstance(leaf, _Weights))

    def __call__(self, params: Float[Array, " n"], x: Float[Array, " block"]) -> Float[Array, " block"]:
        leaves, start = [], 0
        for leaf in self.leaves:
            if isinstance(leaf, _Weights):
                end = start + math.prod(leaf.shape)
                leaf, start = params[start:end].reshape(leaf.shape), end
            elif isinstance(leaf, _Constant):
                leaf = jnp.asarray(np.frombuffer(leaf.data, leaf.dtype).reshape(leaf.shape))
            leaves.append(leaf)
        with jax.default_matmul_precision("highest"):
            return jax.tree.unflatten(self.structure, leaves)(x)

    def draw(self, key: PRNGKeyArray, block: int) -> Float[Array, " n"]:
        """Each array is redrawn at the scale at which the module had it. A constant one stays as it was."""
        arrays = [leaf for leaf in self.leaves if isinstance(leaf, _Weights)]
        sizes = [math.prod(leaf.shape) for leaf in arrays]
        mean, deviation = np.repeat(np.reshape([(w.mean, w.deviation) for w in arrays], (-1, 2)), sizes, axis=0).T
        return super().draw(key, block) * deviation + mean


def _deviation(weights: np.ndarray) -> float:
    return 0.0 if np.ptp(weights) == 0 else float(np.sqrt(np.mean(weights**2)))
