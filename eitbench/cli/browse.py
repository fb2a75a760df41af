"""The commands `site`, `serve` and `ui`."""

import os
import socket
import subprocess
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from eitbench.cli.options import WorkspaceOption
from eitbench.errors import UsageError
from eitbench.io.files import resolve_workspace

HOST = "127.0.0.1"
DEFAULT_SITE_PORT, DEFAULT_MLFLOW_PORT = 8000, 5000

app = typer.Typer()


def _make_port_option(default: int) -> typer.models.OptionInfo:
    description = f"The port on {HOST}. By default {default}, or a free port if that is in use."
    return typer.Option(min=0, max=65535, help=description)


@app.command("site")
def write_site(
    out: Annotated[Path, typer.Option(help="The output directory.")],
    workspace: WorkspaceOption = None,
) -> None:
    """Build the leaderboard from the published results and your own."""
    from eitbench.leaderboard.site.build import build_site

    print(build_site(out, workspace))


@app.command("serve")
def serve_site(
    port: Annotated[int | None, _make_port_option(DEFAULT_SITE_PORT)] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Build the leaderboard and serve it to this machine."""
    from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

    from eitbench.leaderboard.site.build import build_site

    front_page = build_site(resolve_workspace(workspace) / "site", workspace)
    handler = partial(SimpleHTTPRequestHandler, directory=front_page.parent)
    with ThreadingHTTPServer((HOST, choose_port(port, DEFAULT_SITE_PORT)), handler) as server:
        print(f"http://{HOST}:{server.server_port}/", flush=True)
        server.serve_forever()


@app.command("ui")
def serve_mlflow(
    port: Annotated[int | None, _make_port_option(DEFAULT_MLFLOW_PORT)] = None,
    workspace: WorkspaceOption = None,
) -> None:
    """Open MLflow's interface on this workspace."""
    from eitbench.tracking.destination import LOCAL_STORE_URI
    from eitbench.tracking.tracker import Tracker, build_mlflow_environment

    port = choose_port(port, DEFAULT_MLFLOW_PORT)
    with Tracker(resolve_workspace(workspace), uri="") as tracker:
        tracker.request_synchronisation()  # creates the store, and logs the results that it lacks
    print(f"http://{HOST}:{port}/", flush=True)
    options = {"backend-store-uri": LOCAL_STORE_URI, "host": HOST, "port": port, "workers": 1}
    flags = [f"--{name}={value}" for name, value in options.items()]
    command = [sys.executable, "-m", "mlflow", "server", *flags]
    os.chdir(tracker.destination.directory)
    if sys.platform == "win32":  # there, execve returns control to the shell at once
        raise typer.Exit(subprocess.call(command, env=build_mlflow_environment()))
    os.execve(sys.executable, command, build_mlflow_environment())


def choose_port(requested: int | None, default: int) -> int:
    """Return the requested port, or else the default, or any free port if the default is in use.

    On macOS, the AirPlay receiver occupies MLflow's default port.

    Raises:
        UsageError: The requested port cannot be bound.
    """
    if requested is None:
        with suppress(OSError):
            return _probe_port(default)
    try:
        return _probe_port(requested or 0)
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise UsageError(f"--port {requested} cannot be used ({cause}). Omit it") from None


def _probe_port(port: int) -> int:
    """Bind and release `port`, and return its number. For 0 the system picks a free port."""
    with socket.create_server((HOST, port)) as listener:
        return int(listener.getsockname()[1])
