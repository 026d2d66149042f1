"""A flow's structure, and that structure with parameters."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..distributions.base import as_key, require, show
from ..numerics.arrays import Numbers, as_float, checked_size, unify
from ..numerics.lanes import in_lanes
from ..numerics.tuning import flow_written_out
from .layers import AdditiveCouplingLayer, InputLayer, Layer, PermutationLayer
from .plane import run_plane
from .stages import Points, Stage, run


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, init=False, repr=False)
class FlowModel:
    """The structure of a flow: `FlowModel(dim, layers)`, or `FlowModel(layers)` with an `InputLayer` first.

    Permutations are part of the structure. They are drawn from `key`, or are the reversal if there is none,
    and `.layers` lists each as a layer of its own.
    """

    dim: int
    layers: tuple[Layer, ...]

    def __init__(
        self,
        dim: int | Sequence[InputLayer | Layer],
        layers: Sequence[Layer] | None = None,
        *,
        key: PRNGKeyArray | int | None = None,
    ) -> None:
        declared: Any = layers
        if layers is None:
            if not isinstance(dim, Sequence) or not dim or not isinstance(dim[0], InputLayer):
                raise ValueError("Write FlowModel(dim, layers), or FlowModel(layers) with InputLayer(dim) first.")
            dim, declared = dim[0].dim, dim[1:]
        object.__setattr__(self, "dim", checked_size(dim, "dim"))
        declared = [declared] if isinstance(declared, Layer) else declared
        resolved = [item for index, layer in enumerate(declared) for item in self._resolve(layer, index, key)]
        object.__setattr__(self, "layers", tuple(resolved))

    def _resolve(self, layer: Any, index: int, key: PRNGKeyArray | int | None) -> list[Layer]:
        if isinstance(layer, AdditiveCouplingLayer):
            if self.dim % layer.partition_dim or self.dim == layer.partition_dim:
                raise ValueError(
                    f"`partition_dim` must cut {self.dim} into two or more equal blocks; got {layer.partition_dim}."
                )
            plain = AdditiveCouplingLayer(layer.f, layer.partition_dim, permute=False)
            return [plain, *(self._resolve(PermutationLayer(), index, key) if layer.permute else [])]
        if not isinstance(layer, PermutationLayer):
            raise ValueError(f"Layer {index} must be an AdditiveCouplingLayer or a PermutationLayer; got {layer!r}.")
        if layer.indices is not None:
            if len(layer.indices) != self.dim:
                raise ValueError(f"Layer {index} permutes {len(layer.indices)} entries, but dim is {self.dim}.")
            return [layer]
        if key is None:
            return [PermutationLayer(np.arange(self.dim)[::-1])]
        with jax.ensure_compile_time_eval():
            return [PermutationLayer(jax.random.permutation(jax.random.fold_in(as_key(key), index), self.dim))]

    @property
    def nr_params(self) -> int:
        """The length of the flat parameter vector: layer by layer, and within a layer f₂, f₃, …."""
        return sum(math.prod(layer.params_shape(self.dim)) for layer in self._couplings)

    @property
    def written_out(self) -> bool:
        """Whether points go through it layer by layer, with no loop."""
        return flow_written_out(self.dim, len(self._couplings))

    @property
    def _couplings(self) -> list[AdditiveCouplingLayer]:
        return [layer for layer in self.layers if isinstance(layer, AdditiveCouplingLayer)]

    @property
    def _stages(self) -> list[Stage]:
        identity = tuple(range(self.dim))
        stages = [] if self.layers and isinstance(self.layers[0], AdditiveCouplingLayer) else [Stage(None, identity)]
        for layer in self.layers:
            if isinstance(layer, AdditiveCouplingLayer):
                stages.append(Stage(layer, identity))
            else:
                stages[-1] = stages[-1]._replace(order=tuple(stages[-1].order[i] for i in layer.indices or ()))
        return stages

    def compile(self, params: Numbers = None, *, key: PRNGKeyArray | int | None = None) -> "CompiledFlowModel":
        """The flow with the flat `params`, which may be traced; or with random ones from `key`."""
        if (params is None) == (key is None):
            raise ValueError(f"`compile` takes either {self.nr_params} parameters or `key=`.")
        flat = as_float(params, "params") if key is None else _draw(self, as_key(key))
        if flat.shape != (self.nr_params,):
            raise ValueError(f"`params` must be a flat vector of length {self.nr_params}; got shape {flat.shape}.")
        require(self, "params", flat, np.isfinite, "finite")
        return CompiledFlowModel(flat, self)

    def __repr__(self) -> str:
        return f"FlowModel(dim={self.dim}, {len(self._couplings)} couplings, {self.nr_params} parameters)"


def _draw(model: FlowModel, key: PRNGKeyArray) -> Array:
    # One draw for each kind of layer, however deep the flow.
    layers, rows = model._couplings, {}
    for kind, layer in enumerate(dict.fromkeys(layers)):
        keys = jax.random.split(jax.random.fold_in(key, kind), (layers.count(layer), layer.params_shape(model.dim)[0]))
        rows[layer] = iter(jax.vmap(jax.vmap(functools.partial(layer.f.draw, block=layer.partition_dim)))(keys))
    return jnp.concatenate([jnp.zeros(0), *(next(rows[layer]).ravel() for layer in layers)])


class CompiledFlowModel(eqx.Module):
    """An invertible map. Its only leaf is `params`, so plain `jax.jit` and `jax.grad` take it.

    Every method takes one point, or points along leading axes.
    """

    params: Float[Array, " n"]
    model: FlowModel = eqx.field(static=True)

    @property
    def dim(self) -> int:
        """The length of the vectors that it maps."""
        return self.model.dim

    @property
    def layers(self) -> tuple["CompiledFlowModel", ...]:
        """Each coupling and each permutation, as a flow of its own."""
        models = [FlowModel(self.dim, [layer]) for layer in self.model.layers]
        parts = jnp.split(self.params, np.cumsum([model.nr_params for model in models])[:-1])
        return tuple(map(CompiledFlowModel, parts, models))

    def forward(self, x: Numbers) -> Float[Array, "... d"]:
        """f(x)."""
        return _mapped(self, self._point(x), _image, False)

    def backward(self, y: Numbers) -> Float[Array, "... d"]:
        """f⁻¹(y)."""
        return _mapped(self, self._point(y), _image, True)

    def jacobian(self, x: Numbers) -> Float[Array, "... d d"]:
        """The Jacobian of f at x."""
        return _mapped(self, self._point(x), _jacobian, False)

    def inv_jacobian(self, y: Numbers) -> Float[Array, "... d d"]:
        """The Jacobian of f⁻¹ at y, a point on the output side."""
        return _mapped(self, self._point(y), _jacobian, True)

    def forward_jacobian(self, x: Numbers) -> tuple[Float[Array, "... d"], Float[Array, "... d d"]]:
        """`forward` and `jacobian`."""
        return self.forward(x), self.jacobian(x)

    def backward_inv_jacobian(self, y: Numbers) -> tuple[Float[Array, "... d"], Float[Array, "... d d"]]:
        """`backward` and `inv_jacobian`."""
        return self.backward(y), self.inv_jacobian(y)

    def log_det_jacobian(self, x: Numbers) -> Float[Array, "..."]:
        """log |det `jacobian`|, which is 0: additive couplings and permutations keep volume."""
        return jnp.zeros_like(self._point(x)[..., 0])

    def carry(self, point: Array, *moments: Array, backward: bool) -> Points:
        """Carry one point through the flow, and with it a covariance and a shift if they are given."""
        kernel = functools.partial(run, self.model._stages, backward)
        return in_lanes(kernel, *unify((self.params, point, *moments)))

    def _point(self, value: Numbers) -> Array:
        point = as_float(value, "x")
        if point.shape[-1:] != (self.dim,):
            raise ValueError(f"This flow maps vectors of length {self.dim}; got shape {point.shape}.")
        return point

    def __repr__(self) -> str:
        return f"CompiledFlowModel(dim={self.dim}, params={show(self.params)})"


def _image(flow: CompiledFlowModel, backward: bool, point: Array) -> Array:
    if flow.model.written_out:
        flow, point = unify((flow, point))
        return run_plane([(part.model.layers[0], part.params) for part in flow.layers], backward, point)
    return flow.carry(point, backward=backward).x


_jacobian = jax.jacfwd(_image, 2)


@functools.partial(jax.jit, static_argnums=(2, 3), inline=True)
def _mapped(flow: CompiledFlowModel, points: Array, function: Callable[..., Array], backward: bool) -> Array:
    single = functools.partial(function, flow, backward)
    if points.ndim == 1:
        return single(points)
    images = jax.vmap(single)(points.reshape(-1, flow.dim))
    return images.reshape(points.shape[:-1] + images.shape[1:])
