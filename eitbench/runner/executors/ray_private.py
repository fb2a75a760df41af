"""Starts a private Ray: one node that belongs to this process and listens on loopback only."""

import logging
import os
import pkgutil
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import ray
import torch

from eitbench.errors import UsageError
from eitbench.runner.executors.preload_server import start_preload_server
from eitbench.runtime.machine import count_usable_cores, get_available_memory

TESTED_RAY_VERSION = "2.61"
OBJECT_STORE_BYTES = 512 << 20  # objects that do not fit are spilled to Ray's directory
MIN_FREE_BYTES = 100 << 20  # on the disk of that directory
MAX_DIRECTORY_PATH_BYTES = 35  # Ray's sockets are below it, and a socket path has at most 107


@contextmanager
def start_private_ray(cores: int | None) -> Iterator[None]:
    """Start a private Ray with `cores` CPUs, by default all usable ones, and stop it on exit.

    Raises:
        UsageError: Ray's directory is not usable, or this release of Ray cannot be kept local.
    """
    with ExitStack() as stack:
        directory = stack.enter_context(_create_ray_directory())
        stack.enter_context(_prevent_outside_contact())
        # One node needs no autoscaler, whose process delays the start. `ray.init` has no setting.
        with suppress(UsageError):  # a release of Ray without this method only starts more slowly
            stack.enter_context(_disable_node_method("start_monitor"))
        stack.enter_context(start_preload_server(directory / "preload"))
        stack.callback(ray.shutdown)
        # By default Ray treats a disk as full at 95%, however many gigabytes are free.
        capacity_threshold = 1 - MIN_FREE_BYTES / shutil.disk_usage(directory).total
        ray.init(
            address="local",
            num_cpus=cores or count_usable_cores(),
            num_gpus=_count_gpus(),
            object_store_memory=OBJECT_STORE_BYTES,
            _memory=max(get_available_memory() - OBJECT_STORE_BYTES, 1),
            include_dashboard=False,
            logging_level=logging.ERROR,
            _temp_dir=str(directory),
            _system_config={"local_fs_capacity_threshold": capacity_threshold},
        )
        yield


def _count_gpus() -> int:
    """Return the number of GPUs that the installed driver supports.

    The first step on a GPU checks that torch also supports its architecture. That check needs a
    CUDA context, which would occupy GPU memory in this process for the whole run.
    """
    count = torch.cuda.device_count()
    if count and not torch.cuda.is_available():
        warnings.warn(
            f"torch {torch.__version__} counts {count} GPU but cannot use any, probably because "
            "the GPU driver is too old. The run continues on the CPU",
            stacklevel=1,
        )
        return 0
    return count


@contextmanager
def _prevent_outside_contact() -> Iterator[None]:
    """Replace the two private attributes of Ray for which no setting exists."""
    with (
        # The dashboard process queries the cloud metadata addresses, even if it is disabled.
        _disable_node_method("start_api_server"),
        # Bind to loopback, even if Ray was imported before the environment requested that.
        _replace_ray_attribute("ray._private.ray_constants", "ENABLE_RAY_CLUSTER", False),
    ):
        yield


def _disable_node_method(name: str) -> AbstractContextManager[None]:
    return _replace_ray_attribute("ray._private.node.Node", name, lambda *_, **__: None)


@contextmanager
def _replace_ray_attribute(owner_name: str, name: str, value: object) -> Iterator[None]:
    try:
        owner = pkgutil.resolve_name(owner_name)
        original = getattr(owner, name)
    except (ImportError, AttributeError):
        raise UsageError(
            f"Ray {ray.__version__} has no {owner_name}.{name}, without which it would contact "
            f"other hosts. Install Ray {TESTED_RAY_VERSION}"
        ) from None
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def _create_ray_directory() -> Iterator[Path]:
    """Create a temporary directory with a short path for Ray's sockets, logs and spill files."""
    parent = Path(os.environ.get("RAY_TMPDIR") or "/tmp").absolute()
    advice = "Set RAY_TMPDIR to another directory"
    with ExitStack() as stack:
        try:
            parent.mkdir(parents=True, exist_ok=True)
            directory = stack.enter_context(_create_temporary_directory(parent))
        except OSError as error:
            raise UsageError(f"Ray cannot write in {parent}: {error.strerror}. {advice}") from None
        if shutil.disk_usage(directory).free < MIN_FREE_BYTES:
            raise UsageError(f"Ray needs {MIN_FREE_BYTES >> 20} MB free in {parent}. {advice}")
        if len(bytes(directory)) > MAX_DIRECTORY_PATH_BYTES:
            link = stack.enter_context(_create_temporary_directory(Path("/tmp"))) / "ray"
            link.symlink_to(directory)
            directory = link
        yield directory


@contextmanager
def _create_temporary_directory(parent: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="eit", dir=parent, ignore_cleanup_errors=True) as name:
        yield Path(name)
