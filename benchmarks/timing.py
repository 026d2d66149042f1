"""Timing calls. This module needs only NumPy, since peers import it in environments of their own."""

import gc
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple


class Task(NamedTuple):
    """A job that is ready to run, and how to reduce its result to a few arrays to compare with the others'."""

    run: Callable[[], Any]
    summary: Callable[[Any], dict[str, Any]]


def finished(result: Any) -> Any:
    """`result`, once it has been computed."""
    return sys.modules["jax"].block_until_ready(result) if "jax" in sys.modules else result


def seconds(run: Callable[[], Any], calls: int = 1) -> float:
    """The mean time of `calls` calls in a row."""
    start = time.perf_counter()
    for _ in range(calls - 1):
        run()
    finished(run())
    return (time.perf_counter() - start) / calls


def best_seconds(run: Callable[[], Any], budget: float = 0.25) -> float:
    """The least time of a call, out of as many as fit in `budget` seconds."""
    times = [seconds(run)]
    while sum(times) < budget:
        times.append(seconds(run))
    return min(times)


def first_call(run: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result of one call, its seconds, and by how many megabytes it raised the resident memory at its peak."""
    if jax := sys.modules.get("jax"):  # wait for the inputs' transfers, and let go of their sources
        finished(jax.live_arrays())
        finished(jax.device_put(0))
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of setting up
    before, start = _resident_megabytes("VmRSS"), time.perf_counter()
    result = finished(run())
    return result, time.perf_counter() - start, _resident_megabytes("VmHWM") - before


def _resident_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def milliseconds(seconds: float) -> str:
    """A time to three digits or more, with no exponent."""
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def markdown(header: list[str], rows: list[list[str]]) -> str:
    """A Markdown table."""
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows])
