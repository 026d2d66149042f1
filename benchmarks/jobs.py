"""The whole jobs, their peers and their targets."""

from typing import Any, NamedTuple


class Contender(NamedTuple):
    """A module of `contenders/`, with options of its own. One that is not a `rival` is only reported."""

    label: str
    module: str
    options: dict[str, Any] = {}  # noqa: RUF012
    rival: bool = True


class Job(NamedTuple):
    """`function` in each contender's module. `tolerance` bounds their RMS difference, relative to ours' RMS."""

    name: str
    function: str
    size: dict[str, Any]
    target: float
    peers: tuple[Contender, ...]
    tolerance: dict[str, float] = {"float64": 1e-7, "float32": 2e-3}  # noqa: RUF012


OURS = Contender("mprules_jax", "ours")
HMMLEARN, DYNAMAX = Contender("hmmlearn", "with_hmmlearn"), Contender("dynamax", "with_dynamax")
SMOOTHERS = (HMMLEARN, DYNAMAX, Contender("dynamax (gradient)", "with_dynamax", {"by_gradient": True}))
PYHGF = (
    Contender("pyhgf", "with_pyhgf"),
    *(Contender(f"pyhgf {update}", "with_pyhgf", {"update": update}, False) for update in ("standard", "eHGF")),
)
SKLEARN, BY_HAND = (Contender("scikit-learn", "with_sklearn"),), (Contender("JAX by hand", "by_hand"),)
# The filters approximate differently and the regressions' priors differ; `accuracy` compares the former.
SIMILAR = {"float64": 2e-3, "float32": 2e-3}
# Textbook sigma points lose digits to rounding, and in float32 use another α.
ROUNDED = {"float64": 1e-4, "float32": 2e-2}

JOBS = [
    *(
        Job(f"HMM smoother, T = {label}, K = {k}", "smoother", {"states": k, "steps": t}, target, SMOOTHERS)
        for label, t, k, target in (
            ("10⁵", 10**5, 4, 2.5),
            ("10⁵", 10**5, 16, 3),
            ("10⁵", 10**5, 64, 4),
            ("10⁴", 10**4, 256, 4),
        )
    ),
    *(
        Job(
            f"HMM smoother, 256 × 1,000, K = {k}",
            "smoother",
            {"states": k, "steps": 1000, "batch": 256},
            target,
            SMOOTHERS,
        )
        for k, target in ((4, 2), (16, 3))
    ),
    *(
        Job(f"HMM gradient, T = 10⁵, K = {k}", "gradient", {"states": k, "steps": 10**5}, 4, (DYNAMAX,))
        for k in (4, 16, 64)
    ),
    *(
        Job(f"HMM fit, T = 10⁵, K = {k}", "variational_fit", {"states": k, "steps": 10**5}, 2, (HMMLEARN,))
        for k in (4, 16, 64)
    ),
    Job("HGF, T = 10⁵", "volatility", {"steps": 10**5}, 2, PYHGF, SIMILAR),
    Job("HGF, 256 × 10⁴", "volatility", {"steps": 10**4, "batch": 256}, 2, PYHGF, SIMILAR),
    # Where the noise hides the volatility, the log-variance is uncertain and needs more quadrature nodes.
    Job("HGF, noisy, T = 10⁵", "volatility", {"steps": 10**5, "noise_variance": 0.1}, 2, PYHGF, SIMILAR),
    Job(
        "HGF, noisy, 256 × 10⁴", "volatility", {"steps": 10**4, "batch": 256, "noise_variance": 0.1}, 2, PYHGF, SIMILAR
    ),
    Job("Regression, 10⁶ × 16", "linear_regression", {"rows": 10**6, "columns": 16}, 10, SKLEARN, SIMILAR),
    Job("Regression, 10⁵ × 128", "linear_regression", {"rows": 10**5, "columns": 128}, 10, SKLEARN, SIMILAR),
    *(
        Job(f"Flow linearised, 10⁵, d = {d}", "flow", {"count": 10**5, "dim": d, "unscented": False}, 2, BY_HAND)
        for d in (2, 8, 32)
    ),
    *(
        Job(
            f"Flow unscented, 10⁵, d = {d}",
            "flow",
            {"count": 10**5, "dim": d, "unscented": True},
            target,
            BY_HAND,
            ROUNDED,
        )
        for d, target in ((2, 2), (8, 4), (32, 4))
    ),
]
