"""How our time and memory grow at ten times the size."""

from .jobs import OURS, Job
from .peers import worker
from .timing import markdown, milliseconds


def _resized(job: Job, factor: float) -> Job:
    axis = next(name for name in ("batch", "steps", "rows", "count") if name in job.size)
    return job._replace(size=job.size | {axis: round(job.size[axis] * factor)})


def report(jobs: list[Job], dtype: str) -> None:
    """Print the growth of each job. The first call's peak includes about 200 MB for the compiler."""
    print(markdown(["job", "ms", "ms at 10×", "growth", "peak MB", "peak MB at 10×"], []))
    for job in jobs:
        # A million 32 × 32 covariances and their images would not fit in memory, so that job goes down instead.
        factors, figures = (0.1, 1) if job.size.get("dim") == 32 else (1, 10), []
        for factor in factors:
            with worker(_resized(job, factor), OURS, dtype, None) as (time_once, answer):
                figures.append((time_once(), answer["megabytes"]))
        (small, less), (large, more) = figures
        name = job.name + " (from a tenth)" * (factors[0] != 1)
        times = f"{milliseconds(small)} | {milliseconds(large)}"
        print(f"| {name} | {times} | {large / small:.1f}× | {less:.0f} | {more:.0f} |", flush=True)
