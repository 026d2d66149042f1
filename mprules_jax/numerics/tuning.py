"""Every choice among equivalent formulations, by size and back end. `benchmarks/` measures them."""

import jax

UNROLLED_SIZE = 4
"""Matrices up to this size are multiplied and factorised entry by entry."""

UNROLLED_STATES = 8
"""An HMM with up to this many states runs without matrix products, so that each pass is one CPU kernel."""

ROUTED_CHOICES = 8
"""Up to this many input values, an HMM multiplies by all its matrices at once; above, it gathers each one."""

LOG_DOMAIN_ENTRIES = 16
"""Tensors up to this many entries are differentiated in logarithms, which saves a branch."""

SUMMED_AT_ONCE = 16
"""A contraction in logarithms forms up to this many terms together, and otherwise loops over them."""


def on_accelerator() -> bool:
    """Whether programs run on a GPU or TPU, which wants few wide steps rather than many cached ones."""
    return jax.default_backend() != "cpu"


def has_fast_rsqrt(float_bytes: int) -> bool:
    """Whether `rsqrt` beats a division and a root. Without AVX-512, a CPU takes float64 ones singly."""
    return float_bytes < 8 or on_accelerator()


def lane_count(entries: int, problems: int) -> int:
    """How many problems of `entries` numbers each make one block."""
    return problems if on_accelerator() else max(32, min(1024, 8192 // max(entries, 1) // 16 * 16))


def flow_written_out(dim: int, couplings: int) -> bool:
    """Whether a flow is a shallow one of the plane, which is quickest with no loop over its layers."""
    return dim == 2 and couplings <= 8


def chain_chunks(sequences: int, steps: int, states: int) -> int:
    """Into how many chunks, run side by side, each sequence of an HMM is cut."""
    lanes = 4096 if on_accelerator() else 32 if states <= UNROLLED_STATES else 64
    # The upper bound on a chunk's length keeps its running sums accurate in float32.
    ideal = max(min(lanes // sequences, steps // 512), -(-steps // 4096), 1)
    # A count that divides the length saves padding the data and trimming the result.
    nearby = sorted(
        range(ideal - ideal // 3, ideal + ideal // 3 + 1), key=lambda count: (count % 8, abs(count - ideal))
    )
    return next((count for count in nearby if steps % count == 0), ideal)


def warm_up_steps(chunk_length: int) -> int:
    """How many steps of its neighbour a chunk sees before it trusts its starting state."""
    return min(chunk_length // 4, 192)


def parallel_in_time(states: int) -> bool:
    """Whether to use `associative_scan`, which does `states` times the work in far fewer steps."""
    return on_accelerator() and states <= 32


def block_rows(columns: int) -> int:
    """How many rows of a regression are reduced at a time."""
    return 2**16 if on_accelerator() else max(1024, 2 * columns)


def scan_block(steps: int, float_bytes: int) -> int:
    """How many steps of a filter make one block; if possible, a number that leaves none over."""
    most = 512 // float_bytes  # with larger buffers, XLA hands a step's tiny kernels from thread to thread
    return next((size for size in range(most, most // 2 - 1, -1) if steps % size == 0), min(steps, most))


def _all_at_once() -> bool:
    """Whether a batch must stay whole: for an accelerator's width, or because it may be sharded."""
    return on_accelerator() or jax.device_count() > 1


def series_group(series: int) -> int:
    """How many series of an HGF run side by side, and so share each step's choice of quadrature."""
    return series if _all_at_once() else 256


def sequence_group(sequences: int, steps: int, states: int) -> int:
    """How many sequences of an HMM run side by side: few enough to stay in cache."""
    if _all_at_once():
        return sequences
    groups = -(-sequences // (64 if states > UNROLLED_STATES else max(2**15 // steps, 1)))
    return -(-sequences // groups)
