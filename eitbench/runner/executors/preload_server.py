"""A process that imports torch once for all workers of a private Ray, while Ray starts.

Each worker's fork server is a fork of this process. It therefore starts in milliseconds, and shares
the memory pages of the libraries with the other fork servers.
"""

import gc
import multiprocessing
import os
import select
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

from eitbench.runtime.machine import kill_process_group, override_environment

#: The environment variable from which a Ray worker reads the path of the server's socket.
SOCKET_VARIABLE = "EITBENCH_PRELOAD_SOCKET"


@contextmanager
def start_preload_server(socket_path: Path) -> Iterator[None]:
    """Run the server for the workers of a Ray that is started inside the context."""
    with socket.create_server(str(socket_path), family=socket.AF_UNIX) as listener:  # type: ignore[arg-type]
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(listener.fileno())],
            pass_fds=[listener.fileno()],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "OMP_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,  # the server exits when this closes, even after a SIGKILL
            stdout=subprocess.DEVNULL,
            process_group=0,
        )
    with process, override_environment({SOCKET_VARIABLE: str(socket_path)}):
        try:
            yield
        finally:
            kill_process_group(process.pid)


def request_fork_server(socket_path: str, connection: Connection) -> None:
    """Request a fork server that serves `connection` and prints to the caller's standard error."""
    with socket.socket(socket.AF_UNIX) as request:
        request.connect(socket_path)
        socket.send_fds(request, [b"\n"], [connection.fileno(), sys.stderr.fileno()])


def _serve_requests(listener: socket.socket) -> None:
    gc.disable()  # importing allocates many objects and creates no garbage
    from eitbench.runner.executors.fork_server import ForkServer

    gc.freeze()  # otherwise the collector of each fork would touch, and so copy, all their pages
    gc.enable()

    def run_fork_server(request: socket.socket) -> None:
        with listener, request:
            _, (connection_fd, output_fd), _, _ = socket.recv_fds(request, bufsize=1, maxfds=2)
        for stream in sys.stdout, sys.stderr:
            os.dup2(output_fd, stream.fileno())
        os.close(output_fd)
        ForkServer(Connection(connection_fd)).serve_jobs()

    context = multiprocessing.get_context("fork")
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        request, _ = listener.accept()
        with request:
            context.Process(target=run_fork_server, args=(request,)).start()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    _serve_requests(socket.socket(fileno=int(sys.argv[1])))
