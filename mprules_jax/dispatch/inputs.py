"""The inputs of a call: their keys, shapes and concrete values."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..distributions import Distribution, FactorizedCluster, MultivariateNormal, PointMass
from ..distributions.base import show
from ..distributions.interop import adopt
from ..distributions.joints import reorder
from ..numerics.arrays import is_concrete
from .errors import RuleInputError
from .node import Check, NodeSpec

USE_VMAP = "A call describes one node: for a batch use jax.vmap, or plate_message with `over`."
_RANKS = ("a scalar", "a vector", "a matrix")


class Input(NamedTuple):
    """A message (side "m") or a marginal (side "q"), with the standard spellings of its members."""

    side: str
    names: tuple[str, ...]
    dist: Any

    def __str__(self) -> str:
        return f'{self.side}["{",".join(self.names)}"]'


def adopt_all(spec: NodeSpec, side: str, given: Any) -> dict[str, Distribution]:
    """`m` or `q` as a plain dict from strings to this library's distributions."""
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise RuleInputError(f"{spec.name}: `{side}` must be a dict from interface names to distributions.")
    try:
        return {key: adopt(dist, f'{side}["{",".join(spec.names(key))}"]') for key, dist in given.items()}
    except RuleInputError:
        raise
    except ValueError as error:
        raise RuleInputError(f"{spec.name}: {error}") from None


def unpack(spec: NodeSpec, side: str, key: str, dist: Distribution) -> list[Input]:
    """The input under one key, or the blocks of a `FactorizedCluster`."""
    whole = Input(side, spec.names(key), dist)
    if not isinstance(dist, FactorizedCluster):
        return [whole]
    blocks = [item for inner, block in dist.blocks.items() for item in unpack(spec, side, inner, block)]
    if sorted(name for block in blocks for name in block.names) != sorted(whole.names):
        raise RuleInputError(f"{spec.name}: {whole} needs blocks that cover its members; got {list(dist.blocks)}.")
    return blocks


def prepare(spec: NodeSpec, item: Input) -> Input:
    """Check the shape of one node's input, and put a joint's members in the node's order."""
    dist, shape = item.dist, item.dist.event_shape
    if dist.batch_shape:
        raise RuleInputError(f"{spec.name}: {item} is a batch of shape {dist.batch_shape}. {USE_VMAP}")
    if len(item.names) == 1:
        ranks = spec.locate(item.names[0])[0].ndim
        if ranks is not None and len(shape) not in ranks:
            needs = " or ".join(_RANKS[rank] if rank < 3 else f"{rank} axes" for rank in ranks)
            hint = f" {USE_VMAP}" if len(shape) > max(ranks) else ""
            raise RuleInputError(f"{spec.name}: {item} must describe {needs}; got {described(dist)}.{hint}")
        return item
    ordered = spec.ordered(item.names)
    return Input(item.side, ordered, arrange(spec, item, ordered))


def arrange(spec: NodeSpec, item: Input, order: Sequence[str]) -> Distribution:
    """A joint with its members in `order`."""
    shape, count = item.dist.event_shape, len(item.names)
    sizes = [1] * count
    if isinstance(item.dist, MultivariateNormal):
        # Scalar interfaces take one entry each, and the others share the rest equally.
        vectors = [spec.locate(name)[0].ndim != (0,) for name in item.names]
        sizes = [max((shape[0] - count) // sum(vectors), 0) + 1 if vector else 1 for vector in vectors]
        fits = sum(sizes) == shape[0]
    else:
        fits = len(shape) == count
    if not fits:
        raise RuleInputError(
            f"{spec.name}: {item} must be a joint of {count} members; got {described(item.dist)}. "
            + (USE_VMAP if len(shape) > count else "Give each member its own key if they are independent.")
        )
    if tuple(order) == item.names:
        return item.dist
    return reorder(item.dist, [item.names.index(name) for name in order], sizes)


def described(dist: Distribution) -> str:
    """A distribution's class and the shape of its variable."""
    return f"a {type(dist).__name__} of shape {dist.event_shape}"


def observed(test: Callable[[np.ndarray], Any], needs: str) -> Check:
    """The check that a `PointMass` on an interface passes `test`, which gets a leading axis of nodes."""

    def check(dist: Distribution) -> str | None:
        return needs if isinstance(dist, PointMass) and not np.all(test(np.asarray(dist.value))) else None

    return check


def proper(dist: Distribution) -> str | None:
    """The check that an input can be normalised."""
    defect = dist.defect()
    return defect and f"a proper distribution, but {defect}"


_finite = observed(np.isfinite, "a finite value; for a missing one use flat_like(...), or a plate weight of 0")
# Distributions are immutable, so a loop outside `jit` checks each of its constants once.
_passed: weakref.WeakValueDictionary[tuple[int, NodeSpec, str, str], Distribution] = weakref.WeakValueDictionary()


def check_once(spec: NodeSpec, side: str, given: Mapping[str, Distribution]) -> None:
    """Check the concrete values among one node's inputs."""
    for key, dist in given.items():
        if (id(dist), spec, side, key) not in _passed:
            check_values(spec, side, key, dist, None)
            _passed[id(dist), spec, side, key] = dist


def check_values(spec: NodeSpec, side: str, key: str, dist: Distribution, rows: Any) -> None:
    """Check an input if it is concrete. `rows` selects nodes from its leading axis; None adds that axis."""
    for item in unpack(spec, side, key, dist):
        if not is_concrete(item.dist):
            continue
        own = spec.locate(item.names[0])[0].checks if len(item.names) == 1 else ()
        host = jax.tree.map(lambda leaf: np.asarray(leaf)[rows], item.dist)
        for check in (_finite, *own, *([proper] if side == "q" else [])):
            with jax.ensure_compile_time_eval():
                needs = check(host)
            if needs:
                got = show(item.dist.value) if isinstance(item.dist, PointMass) else repr(item.dist)
                raise RuleInputError(f"{spec.name}: {item} must be {needs}. Got {got}.")
