"""Operating-system helpers: CPU and memory limits, process groups and the environment."""

import os
import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class _MemoryController:
    mount_point: str
    limit_file: str
    unreclaimable_fields: tuple[str, ...]  # of the file memory.stat


#: Versions 2 and 1 of Linux's control groups, by their controller names in /proc/self/cgroup.
_MEMORY_CONTROLLERS = {
    "": _MemoryController("sys/fs/cgroup", "memory.max", ("anon", "shmem")),
    "memory": _MemoryController(
        "sys/fs/cgroup/memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")
    ),
}


def count_usable_cores() -> int:
    """Return the number of cores that the process's CPU affinity and container quota allow."""
    import joblib  # imports NumPy, which a Ray worker does not otherwise need

    return joblib.cpu_count()


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the available memory in bytes, within the limits of all enclosing control groups.

    Ray itself detects the limit of a container, but not that of a batch job.

    Args:
        root: The directory that contains `proc` and `sys`.
    """
    available_bytes = [psutil.virtual_memory().available]
    for group, controller in _find_control_groups(root):
        with suppress(OSError, ValueError):  # the group is not mounted, or its limit is "max"
            limit = int((group / controller.limit_file).read_text())
            usage = dict(map(str.split, (group / "memory.stat").read_text().splitlines()))
            used = sum(int(usage.get(name, 0)) for name in controller.unreclaimable_fields)
            available_bytes.append(limit - used)
    return min(available_bytes)


def kill_process_group(group_id: int) -> None:
    """Send SIGKILL to a process group, unless all its processes have exited."""
    with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter for zombies
        os.killpg(group_id, signal.SIGKILL)


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set environment variables, and restore their previous values on exit."""
    previous = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            os.environ.pop(name, None)
        os.environ.update(previous)


def _find_control_groups(root: Path) -> Iterator[tuple[Path, _MemoryController]]:
    """Yield the directories of this process's control groups and of their ancestors."""
    with suppress(FileNotFoundError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controller_name, path = line.split(":", 2)
            if controller := _MEMORY_CONTROLLERS.get(controller_name):
                innermost = Path(path.lstrip("/"))
                for group in innermost, *innermost.parents:
                    yield root / controller.mount_point / group, controller
