"""Joins an existing Ray cluster, and detects the loss of its head node.

Ray's own calls block for minutes when the head node is unreachable, so this module probes the
node's port first.
"""

import logging
import os
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit

import psutil
import ray

from eitbench.errors import UsageError
from eitbench.runner.executors.messages import RESUME_ADVICE
from eitbench.runner.executors.preload_server import SOCKET_VARIABLE

CONNECT_TIMEOUT_SECONDS = 3
RETRY_SECONDS = 0.5
#: Ray kills a driver that has not reached the head node for this long.
RECONNECT_TIMEOUT_VARIABLE = "RAY_gcs_rpc_server_reconnect_timeout_s"
DEFAULT_RECONNECT_TIMEOUT_SECONDS = 60

_HTTP2_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS_TYPE = b"\x04"  # follows the three length bytes of a gRPC server's first frame


@contextmanager
def join_cluster(address: str) -> Iterator[None]:
    """Connect to the cluster at `address`, which is HOST:PORT or "auto", and disconnect on exit.

    Raises:
        UsageError: No cluster responds, this machine is not a node of it, or the token is wrong.
    """
    local_heads = _find_heads_of_local_nodes()
    if address == "auto":
        if not local_heads:
            raise UsageError("no Ray runs on this machine. Run `ray start`, or omit --address")
        address = local_heads[0]
    if "://" in address or not address.rpartition(":")[2].isdecimal():
        raise UsageError(f"Ray's address must be `auto` or the head's HOST:PORT, not {address}")
    if not _wait_for_head(address, CONNECT_TIMEOUT_SECONDS):
        raise UsageError(
            f"no Ray answers at {address}. Check the address, or run `ray start --head` there"
        )
    if not local_heads:
        raise _make_not_a_node_error(address)
    try:
        _connect_driver(address)
        yield
    finally:
        ray.shutdown()


def is_head_reachable() -> bool:
    """Return whether the head node responds. A Ray call to a lost head node never returns."""
    return _probe_head(ray.get_runtime_context().gcs_address, CONNECT_TIMEOUT_SECONDS)


def check_head_reachable() -> None:
    """Raise a UsageError unless the head node responds within a third of Ray's reconnect timeout.

    That lets a head node restart, and leaves time to disconnect before Ray kills the driver.
    """
    timeout = float(os.environ.get(RECONNECT_TIMEOUT_VARIABLE, DEFAULT_RECONNECT_TIMEOUT_SECONDS))
    address = ray.get_runtime_context().gcs_address
    if not _wait_for_head(address, timeout / 3):
        raise UsageError(
            f"Ray's head node at {address} is unreachable. When Ray runs again, {RESUME_ADVICE}"
        )


def _connect_driver(address: str) -> None:
    try:
        ray.init(address=address, logging_level=logging.ERROR)
    except ray.exceptions.AuthenticationError:
        raise UsageError(
            f"the Ray at {address} requires its token. Set RAY_AUTH_MODE=token and RAY_AUTH_TOKEN"
        ) from None
    except Exception as error:
        if "No node info found" in str(error.__cause__):  # this machine is in another cluster
            raise _make_not_a_node_error(address) from None
        cause = " ".join(str(error).split())
        raise UsageError(f"cannot join the Ray cluster at {address}: {cause}") from None


def _make_not_a_node_error(address: str) -> UsageError:
    return UsageError(
        f"this machine is not a node of the Ray at {address}. Run eitbench on a node, "
        f"or add this machine with: ray start --address {address} --num-cpus 0"
    )


def _find_heads_of_local_nodes() -> list[str]:
    """Return the head address of each raylet that this process can use, newest first.

    A driver communicates with Ray through the socket of a raylet on its own machine. The private
    Rays of other eitbench runs are excluded.
    """
    heads = []
    for process in psutil.process_iter(["cmdline", "create_time"]):
        arguments = process.info["cmdline"] or []
        flags = dict(argument.split("=", 1) for argument in arguments if "=" in argument)
        if os.access(flags.get("--raylet_socket_name", ""), os.W_OK) and not _is_private(process):
            heads.append((process.info["create_time"], flags.get("--gcs-address", "")))
    return [address for _, address in sorted(heads, reverse=True)]


def _is_private(raylet: psutil.Process) -> bool:
    try:
        return SOCKET_VARIABLE in raylet.environ()
    except psutil.Error:  # the process belongs to another user
        return False


def _wait_for_head(address: str, timeout_seconds: float) -> bool:
    deadline = time.monotonic() + timeout_seconds
    while (remaining_seconds := deadline - time.monotonic()) > 0:
        if _probe_head(address, remaining_seconds):
            return True
        time.sleep(RETRY_SECONDS)
    return False


def _probe_head(address: str, timeout_seconds: float) -> bool:
    """Return whether a gRPC server responds at `address`.

    An open port is not enough: Redis has the same default port, and a frozen head keeps it open.
    """
    try:
        head = urlsplit(f"//{address}")
        with socket.create_connection((head.hostname, head.port or 0), timeout_seconds) as peer:
            if os.environ.get("RAY_USE_TLS", "").lower() in ("1", "true"):
                return True
            peer.sendall(_HTTP2_PREFACE)
            with peer.makefile("rb") as response:
                return response.read(4)[3:] == _HTTP2_SETTINGS_TYPE
    except (OSError, ValueError):
        return False
