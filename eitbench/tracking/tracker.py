"""Controls the subprocess that synchronises MLflow with a workspace's result files.

A slow or unreachable server therefore cannot block the steps of a run. The result files remain the
record, and a later command logs whatever an earlier one could not.
"""

import json
import os
import subprocess
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Self

from eitbench.tracking.destination import Destination

#: With MLflow's own defaults, one call to a server that is down blocks for four minutes.
_DEFAULT_ENVIRONMENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1", "MLFLOW_HTTP_REQUEST_TIMEOUT": "10"}
_OFFLINE_ENVIRONMENT = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "DO_NOT_TRACK": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "MLFLOW_MODEL_CATALOG_URI": "",  # otherwise MLflow's server downloads price lists
}


def build_mlflow_environment() -> dict[str, str]:
    """Return the environment for MLflow: no telemetry, and by default short timeouts."""
    return _DEFAULT_ENVIRONMENT | os.environ | _OFFLINE_ENVIRONMENT


class Tracker:
    """A context manager that synchronises MLflow on request and on exit, and warns of failures.

    Args:
        workspace: The absolute path of the workspace.
        uri: The tracking URI, by default $MLFLOW_TRACKING_URI. If that is unset, or if `uri` is
            "", the local store in the workspace is used.
        experiment: A task's results are logged in the experiment `<experiment>/<task>`. The default
            is $EITBENCH_EXPERIMENT, or else "eitbench".
    """

    def __init__(
        self, workspace: Path, uri: str | None = None, experiment: str | None = None
    ) -> None:
        if uri is None:
            uri = os.environ.get("MLFLOW_TRACKING_URI", "")
        experiment = experiment or os.environ.get("EITBENCH_EXPERIMENT", "")
        self.destination = Destination(workspace, uri, experiment)
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, exception_type: type[BaseException] | None, *details: object) -> None:
        if exception_type is None and self._process is None and self._may_lack_results():
            self._process = self._start_process()
        if self._process is None:
            return
        if exception_type is not None:
            self._process.kill()
            self._process.communicate()
            return
        output, _ = self._process.communicate()
        if status := self._process.returncode:
            problems = [f"could not be updated (its client exited with status {status})"]
        else:
            problems = json.loads(output.splitlines()[-1])
        for problem in problems:
            warnings.warn(
                f"MLflow at {self.destination} {problem}. "
                "The results are saved, and the next run will try again.",
                stacklevel=2,
            )

    def preload_client(self) -> None:
        """Start importing MLflow in the background, if it is certain to be needed."""
        destination = self.destination
        if self._process is None and (destination.uri or not destination.local_store.exists()):
            self._process = self._start_process()

    def request_synchronisation(self) -> None:
        """Request a synchronisation, without waiting for it."""
        self._process = self._process or self._start_process()
        assert self._process.stdin is not None
        with suppress(OSError):  # the subprocess has exited, which `__exit__` reports
            self._process.stdin.write(b"\n")

    def _may_lack_results(self) -> bool:
        from eitbench.tracking.local_check import is_local_store_current  # slow to import

        return bool(self.destination.uri) or not is_local_store_current(self.destination)

    def _start_process(self) -> subprocess.Popen[bytes]:
        destination = self.destination
        arguments = destination.workspace, destination.experiment
        return subprocess.Popen(
            [sys.executable, "-P", "-m", __package__, *arguments],
            # Other users can read a process's arguments, so the URI is passed in the environment.
            env=build_mlflow_environment() | {"MLFLOW_TRACKING_URI": destination.uri},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # MLflow's messages may quote the credentials in the URI
            bufsize=0,
        )
