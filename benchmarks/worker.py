"""One library's run of one job, in a process of its own: `python -m benchmarks.worker MODULE FUNCTION JSON`.

It answers with one line of JSON after its first call, and with another for each line that it then reads.
"""

import gc
import importlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from .timing import best_seconds, finished


def _resident_megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1000


def _answer(**values: Any) -> None:
    print(json.dumps(values), flush=True)


def main(module: str, function: str, options: str) -> None:
    """Set the job up, run it once, and then time it on request."""
    task = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)(**json.loads(options))
    if jax := sys.modules.get("jax"):  # wait for the inputs' transfers, and let go of their sources
        finished(jax.live_arrays())
        finished(jax.device_put(0))
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak of setting up
    before, start = _resident_megabytes("VmRSS"), time.perf_counter()
    result = finished(task.run())
    first, peak = time.perf_counter() - start, _resident_megabytes("VmHWM") - before
    flat = {name: np.asarray(value).ravel() for name, value in task.summary(result).items()}
    summary = {name: values[:: 1 + len(values) // 5003].tolist() for name, values in flat.items()}
    del result, flat
    _answer(first=first, megabytes=peak, summary=summary)
    for _ in sys.stdin:
        _answer(seconds=best_seconds(task.run))


if __name__ == "__main__":
    main(*sys.argv[1:])
