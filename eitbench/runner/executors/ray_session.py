"""Starts a private Ray or joins a cluster. Importing this module does not import Ray."""

import os
import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from eitbench.errors import UsageError, get_first_line
from eitbench.runner.executors.messages import RESUME_ADVICE
from eitbench.runner.resources import resolve_cluster_address
from eitbench.runtime.machine import override_environment

# Ray reads these variables when it is imported or started.
_COMMON_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # otherwise `uv run` uploads the current directory
}
_PRIVATE_ENVIRONMENT = _COMMON_ENVIRONMENT | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # binds to loopback only, on Linux too
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # one for each process, because Ray caches it
    "RAY_enable_metrics_collection": "0",
    # By default, Ray's agents outlive a killed raylet by a minute.
    "RAY_enable_pipe_based_agent_to_parent_health_check": "1",
    # The raylet often connects to its object store too early, and by default retries after 1 s.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",
    "RAY_raylet_client_num_connect_attempts": "1500",
    # By default, surplus workers are killed after 1 s, and with them their CUDA contexts.
    "RAY_idle_worker_killing_time_threshold_ms": "30000",
}
_PRINT_AT_END_OF_INPUT = """
import signal, sys
signal.signal(signal.SIGINT, signal.SIG_DFL)
sys.stdin.read()
print(sys.argv[1], file=sys.stderr)
"""


class PrivateRayError(UsageError):
    """The private Ray cannot start on this machine. The message gives the cause."""


def is_ray_initialized() -> bool:
    """Return whether the calling program has already connected to Ray."""
    ray = sys.modules.get("ray")
    return ray is not None and bool(ray.is_initialized())


@contextmanager
def ray_session(address: str | None, cores: int | None) -> Iterator[None]:
    """Connect to Ray for the duration of the context, unless the caller is already connected.

    Args:
        address: The head node's HOST:PORT, or "auto". `resolve_cluster_address` has the default.
        cores: The CPU count of a private Ray.

    Raises:
        PrivateRayError: The private Ray cannot start.
        UsageError: The cluster cannot be joined, or Ray fails during the session.
    """
    with ExitStack() as stack:
        if not is_ray_initialized():
            address = resolve_cluster_address(address)
            stack.enter_context(
                _join_cluster(address, cores) if address else _start_private_ray(cores)
            )
        import ray

        stack.enter_context(
            _print_if_killed(
                "error: the run was killed, probably because Ray stopped on this machine. "
                f"When Ray can run again, {RESUME_ADVICE}"
            )
        )
        try:
            yield
        except (ray.exceptions.OutOfDiskError, ray.exceptions.ObjectStoreFullError):
            raise UsageError(
                "the disk of Ray's directory is full. "
                f"Free some space or set RAY_TMPDIR, and {RESUME_ADVICE}"
            ) from None
        except ray.exceptions.RaySystemError:
            raise UsageError(
                f"Ray has stopped on this machine. When it can run again, {RESUME_ADVICE}"
            ) from None


@contextmanager
def _start_private_ray(cores: int | None) -> Iterator[None]:
    if not hasattr(os, "fork"):
        raise PrivateRayError(f"its workers need os.fork, which {sys.platform} does not have")
    with override_environment(_PRIVATE_ENVIRONMENT), ExitStack() as stack:
        try:
            from eitbench.runner.executors.ray_private import start_private_ray

            stack.enter_context(start_private_ray(cores))
        except Exception as error:  # Ray reports most start-up failures as a plain Exception
            raise PrivateRayError(get_first_line(error)) from error
        yield


@contextmanager
def _join_cluster(address: str, cores: int | None) -> Iterator[None]:
    if cores:
        raise UsageError(
            f"--cores {cores} applies to a private Ray, but RAY_ADDRESS={address} names a cluster. "
            "Unset RAY_ADDRESS or omit --cores"
        )
    with override_environment(_COMMON_ENVIRONMENT):
        try:
            from eitbench.runner.executors.ray_cluster import join_cluster
        except ImportError as error:
            raise UsageError(f"cannot join the Ray cluster at {address}: {error}") from None
        with join_cluster(address):
            yield


@contextmanager
def _print_if_killed(message: str) -> Iterator[None]:
    """Print `message` from a subprocess if this process dies inside the context.

    Ray terminates a driver without running its exit handlers when the driver's node stops.
    """
    command = [sys.executable, "-I", "-S", "-c", _PRINT_AT_END_OF_INPUT, message]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as watcher:
        try:
            yield
        finally:
            watcher.kill()
