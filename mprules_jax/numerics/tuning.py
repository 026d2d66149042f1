"""Every choice among equivalent formulations, by size and back end. `benchmarks/` measures them."""

import jax

UNROLLED_SIZE = 4
"""Matrices up to this size are multiplied and factorised entry by entry."""

LOG_DOMAIN_ENTRIES = 16
"""Tensors up to this many entries are always contracted in logarithms, which saves a branch."""


def on_accelerator() -> bool:
    """Whether programs run on a GPU or TPU, which wants few wide steps rather than many cached ones."""
    return jax.default_backend() != "cpu"


def lane_count(problems: int, entries: int) -> int:
    """How many problems of `entries` numbers each make one block."""
    return problems if on_accelerator() else max(16, min(512, 8192 // max(entries, 1) // 16 * 16))


def chain_chunks(sequences: int, steps: int, states: int) -> int:
    """Into how many chunks, run side by side, each sequence of an HMM is cut."""
    lanes = 4096 if on_accelerator() else max(32, 512 // states)
    # The upper bound on a chunk's length keeps its running sums accurate in float32.
    return max(min(lanes // sequences, steps // 256), -(-steps // 2048), 1)


def warm_up_steps(chunk_length: int) -> int:
    """How many steps of its neighbour a chunk sees before it trusts its starting state."""
    return min(max(chunk_length // 8, 32), chunk_length)


def parallel_in_time(states: int) -> bool:
    """Whether to use `associative_scan`, which does `states` times the work in far fewer steps."""
    return on_accelerator() and states <= 32


def block_rows(columns: int) -> int:
    """How many rows of a regression are reduced at a time."""
    return 2**16 if on_accelerator() else max(1024, 2 * columns)
