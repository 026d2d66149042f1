"""One library's run of one job, in a process of its own: `python -m benchmarks.worker MODULE FUNCTION JSON`.

It answers with one line of JSON after its first call, and with another for each line that it then reads.
"""

import importlib
import json
import sys
from typing import Any

import numpy as np

from .timing import best_seconds, first_call


def _answer(**values: Any) -> None:
    print(json.dumps(values), flush=True)


def main(module: str, function: str, options: str) -> None:
    """Set the job up, run it once, and then time it on request."""
    task = getattr(importlib.import_module(f"benchmarks.contenders.{module}"), function)(**json.loads(options))
    result, first, peak = first_call(task.run)
    flat = {name: np.asarray(value).ravel() for name, value in task.summary(result).items()}
    summary = {name: values[:: 1 + len(values) // 5003].tolist() for name, values in flat.items()}
    del result, flat
    _answer(first=first, megabytes=peak, summary=summary)
    for _ in sys.stdin:
        _answer(seconds=best_seconds(task.run))


if __name__ == "__main__":
    main(*sys.argv[1:])
