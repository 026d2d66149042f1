"""Derivatives that take another route than the value does."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def with_shortcut(plain: Callable[..., Any], shortcut: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose values come from `shortcut` and whose derivatives come from the equal `plain`."""
    function = jax.custom_jvp(lambda *args: shortcut(*args))
    function.defjvp(functools.partial(jax.jvp, plain))
    return function


def in_forward_mode(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of a few scalars, always differentiated by its forward-mode Jacobian.

    Reverse mode then meets only that small matrix, and never the function's loops and branches.
    """
    wrapped = jax.custom_jvp(function)

    def with_jacobian(*args: Any) -> Any:
        return jax.jacfwd(lambda at: (function(*at),) * 2, has_aux=True)(args)

    @wrapped.defjvp
    def _(primals: Any, tangents: Any) -> tuple[Any, Any]:
        jacobian, value = in_forward_mode(with_jacobian)(*primals)
        return value, jax.tree.map(
            lambda _, row: sum(a * b for a, b in zip(row, tangents, strict=True)), value, jacobian
        )

    return wrapped
