"""Rejects an export that is too large. It imports no torch, so that a command can fail at once."""

from math import prod
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.io.arrays import FLOAT64_BYTES, MAX_MATLAB_ARRAY_BYTES, is_matlab_path
from eitbench.runtime.machine import get_available_memory
from eitbench.tasks.specs import Split, Task


def check_minimum_export_size(task: Task, split: Split, out: Path, limit: int | None) -> None:
    """Check the size of `observed` alone, which is known without generating a mesh."""
    observed_bytes = prod(task.dataset.setup.shape) * FLOAT64_BYTES
    check_export_size(out, len(task.dataset.get_indices(split, limit)), [observed_bytes])


def check_export_size(out: Path, sample_count: int, sample_bytes: list[int]) -> None:
    """Reject an export whose arrays, of `sample_bytes` for each sample, cannot be written."""
    total_bytes, available_bytes = sample_count * sum(sample_bytes), get_available_memory()
    if total_bytes > available_bytes:
        raise UsageError(
            f"{out}: {sample_count:,} samples need at least {total_bytes / 1e9:,.1f} GB of memory, "
            f"but {available_bytes / 1e9:,.1f} GB is available: pass a smaller --limit, "
            "or stream the samples in Python with eitbench.dataset"
        )
    if is_matlab_path(out) and sample_count * max(sample_bytes) > MAX_MATLAB_ARRAY_BYTES:
        raise UsageError(
            f"{out}: {sample_count:,} samples make an array of "
            f"{sample_count * max(sample_bytes) / 1e9:,.1f} GB, but the limit in a .mat file is "
            f"{MAX_MATLAB_ARRAY_BYTES / 1e9:.1f} GB: pass a smaller --limit, or write a .npz file"
        )
