"""The loop that every fit runs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from ..numerics.arrays import checked_size, float_type


class Run(NamedTuple):
    """The last state, the free energy of each iteration padded with its last value, and how the loop ended."""

    state: Any
    free_energy: Float[Array, " max_iterations"]
    iterations: Int[Array, ""]
    converged: Bool[Array, ""]


def minimise(
    step: Callable[[Any], tuple[Any, Array]], state: Any, max_iterations: int, tolerance: Any, progress: bool
) -> Run:
    """Repeat `state, free_energy = step(state)` until that falls by less than `tolerance`, if it is not None."""

    def iterate(run: Run) -> Run:
        state, energy = step(run.state)
        fall = run.free_energy[run.iterations - 1] - energy
        converged = jnp.array(False) if tolerance is None else (run.iterations > 0) & (fall < tolerance)
        if progress:
            jax.debug.callback(_Bar.advance, run.iterations, max_iterations, energy, converged, ordered=False)
        return Run(state, run.free_energy.at[run.iterations].set(energy), run.iterations + 1, converged)

    trace = jnp.zeros(checked_size(max_iterations, "max_iterations"), float_type(jax.tree.leaves(state)))
    start = Run(state, trace, jnp.zeros((), int), jnp.array(False))
    run = lax.while_loop(lambda run: (run.iterations < max_iterations) & ~run.converged, iterate, start)
    return run._replace(free_energy=run.free_energy[jnp.minimum(jnp.arange(max_iterations), run.iterations - 1)])


class _Bar:
    current: Any = None

    @classmethod
    def advance(cls, iteration: np.ndarray, total: np.ndarray, energy: np.ndarray, converged: np.ndarray) -> None:
        from tqdm.auto import tqdm

        if cls.current is None or int(iteration) == 0:
            cls.current = tqdm(total=int(total))
        cls.current.set_postfix(free_energy=f"{float(energy):.7g}", refresh=False)
        cls.current.update()
        if converged or int(iteration) + 1 == total:
            cls.current.close()
