"""Whole jobs against the peers: each in its own process, checked first, and then timed in turns."""

import contextlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .jobs import OURS, Contender, Job
from .timing import markdown, milliseconds

ROUNDS = 3


class Measure(NamedTuple):
    """One contender's figures for one job."""

    contender: Contender
    seconds: float
    first: float
    megabytes: float


@contextlib.contextmanager
def worker(job: Job, contender: Contender, dtype: str, pyhgf: str | None) -> Iterator[tuple[Any, dict[str, Any]]]:
    """A process that has run the job once: a function that times it, and its first answer."""
    python = pyhgf if pyhgf and contender.module == "with_pyhgf" else sys.executable
    options = json.dumps({"dtype": dtype, **job.size, **contender.options})
    command = [python, "-W", "ignore", "-m", "benchmarks.worker", contender.module, job.function, options]
    environment = os.environ | {"JAX_ENABLE_X64": str(dtype == "float64"), "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    root, pipe = Path(__file__).parent.parent, subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment, cwd=root) as process:

        def answer() -> dict[str, Any]:
            if not (line := process.stdout.readline()):
                raise RuntimeError(f"{contender.label} failed on {job.name}.")
            return json.loads(line)

        def time_once() -> float:
            print(file=process.stdin, flush=True)
            return answer()["seconds"]

        yield time_once, answer()


def available(job: Job, pyhgf: str | None) -> list[Contender]:
    """The job's peers that can run here."""
    return [peer for peer in job.peers if pyhgf or peer.module != "with_pyhgf"]


def measure(job: Job, dtype: str, pyhgf: str | None) -> list[Measure]:
    """Our figures, and then each peer's."""
    contenders = [OURS, *available(job, pyhgf)]
    with contextlib.ExitStack() as stack:
        timers, answers = zip(*(stack.enter_context(worker(job, c, dtype, pyhgf)) for c in contenders), strict=True)
        for contender, answer in zip(contenders[1:], answers[1:], strict=True):
            for name, ours in answers[0]["summary"].items():
                error = np.linalg.norm(np.subtract(ours, answer["summary"][name])) / np.linalg.norm(ours)
                if contender.rival and not name.startswith("_") and not error <= job.tolerance[dtype]:
                    raise RuntimeError(f"{job.name}, {dtype}: {contender.label}'s {name} differs by {error:.2g}.")
        times = [timer() for timer in timers]
        for _ in range(ROUNDS - 1):  # a call of over a second is steady enough as it is
            times = [time if time > 1 else min(time, timer()) for time, timer in zip(times, timers, strict=True)]
    return [Measure(c, t, a["first"], a["megabytes"]) for c, t, a in zip(contenders, times, answers, strict=True)]


def fastest_rival(measures: list[Measure]) -> Measure:
    """The peer to beat."""
    return min((item for item in measures[1:] if item.contender.rival), key=lambda item: item.seconds)


def report(jobs: list[Job], dtypes: list[str], pyhgf: str | None, plot: str | None) -> None:
    """Print a table for each float type, and draw the ratios."""
    jobs, ratios = [job for job in jobs if available(job, pyhgf)], {}
    header = ["job", "ours, ms", "fastest peer, ms", "ratio", "target", "compile, s", "peak MB, ours / peer"]
    for dtype in dtypes:
        print(f"\n{dtype}\n\n{markdown(header, [])}")
        for job in jobs:
            ours, *others = measures = measure(job, dtype, pyhgf)
            rival = fastest_rival(measures)
            ratio = ratios[dtype, job.name] = rival.seconds / ours.seconds
            shown = [rival, *(item for item in others if not item.contender.rival)]
            row = [
                job.name,
                milliseconds(ours.seconds),
                "; ".join(f"{item.contender.label} {milliseconds(item.seconds)}" for item in shown),
                f"{ratio:.1f}×",
                f"{job.target}×" + ("" if ratio >= job.target else " **missed**"),
                f"{max(ours.first - ours.seconds, 0):.1f}",
                f"{ours.megabytes:.0f} / {rival.megabytes:.0f}",
            ]
            print("| " + " | ".join(row) + " |", flush=True)
    if plot:
        _draw(jobs, dtypes, ratios, plot)


def _draw(jobs: list[Job], dtypes: list[str], ratios: dict[tuple[str, str], float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.2 + 0.27 * len(jobs)), layout="constrained")
    axes, names = figure.subplots(), [job.name for job in jobs]
    axes.scatter([job.target for job in jobs], names, marker="|", s=150, color="black", label="target")
    for dtype in dtypes:
        axes.scatter([ratios[dtype, name] for name in names], names, label=dtype, zorder=3)
    axes.axvline(1, color="grey")
    axes.set(xscale="log", xlabel="times faster than the fastest peer", ylim=(len(jobs), -1))
    axes.set_xticks([1, 2, 4, 10, 20, 50], ["1", "2", "4", "10", "20", "50"])
    axes.grid(alpha=0.25)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)
