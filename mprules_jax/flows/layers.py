"""The layers from which a flow model is declared."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np

from ..numerics.arrays import checked_size
from .couplings import Coupling, ModuleCoupling


@dataclasses.dataclass(frozen=True)
class InputLayer:
    """Gives the dimension, as the first layer of `FlowModel(layers)`."""

    dim: int


@dataclasses.dataclass(frozen=True, init=False)
class PermutationLayer:
    """y[i] = x[indices[i]]. Without `indices`, the model draws them from its key, or reverses."""

    indices: tuple[int, ...] | None

    def __init__(self, indices: Sequence[int] | Any = None) -> None:
        order = None if indices is None else np.asarray(indices)
        if order is not None and (order.ndim != 1 or not np.array_equal(np.sort(order), np.arange(len(order)))):
            raise ValueError(f"`indices` must hold each of 0, …, d − 1 once, counting from 0; got {indices!r}.")
        object.__setattr__(self, "indices", None if order is None else tuple(map(int, order)))


@dataclasses.dataclass(frozen=True, init=False)
class AdditiveCouplingLayer:
    """Cuts x into blocks of `partition_dim`: y₁ = x₁ and yₖ = xₖ + fₖ(xₖ₋₁), then a permutation if `permute`.

    `f` is `PlanarFlow()`, `RadialFlow()` or an equinox module from a block to a block. Each fₖ is a copy of
    it with parameters of its own.
    """

    f: Coupling
    partition_dim: int
    permute: bool

    def __init__(self, f: Coupling | eqx.Module, partition_dim: int = 1, permute: bool = True) -> None:
        block = checked_size(partition_dim, "partition_dim")
        if not isinstance(f, Coupling | eqx.Module) or not callable(f):
            raise ValueError(f"`f` must be PlanarFlow(), RadialFlow() or a callable equinox module; got {f!r}.")
        coupling = f if isinstance(f, Coupling) else _checked_module(ModuleCoupling.of(f), block)
        for name, value in (("f", coupling), ("partition_dim", block), ("permute", permute)):
            object.__setattr__(self, name, value)

    def params_shape(self, dim: int) -> tuple[int, int]:
        """The number of functions fₖ, and of the parameters of each."""
        return dim // self.partition_dim - 1, self.f.nr_params(self.partition_dim)


def _checked_module(coupling: ModuleCoupling, block: int) -> ModuleCoupling:
    needs = f"`f` must map a vector of length partition_dim = {block} to another"
    try:
        shape = jax.eval_shape(coupling, np.zeros(coupling.nr_params(block)), np.zeros(block)).shape
    except (TypeError, ValueError) as error:
        raise ValueError(f"{needs}; the {coupling.name} failed on one with: {error}") from None
    if shape != (block,):
        raise ValueError(f"{needs}; the {coupling.name} gives the shape {shape}.")
    return coupling


Layer = AdditiveCouplingLayer | PermutationLayer
