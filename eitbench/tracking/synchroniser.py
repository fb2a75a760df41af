"""The idempotent synchronisation: ask the store which results it has, and log the others."""

import json
import math
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from functools import cache, partial
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import RunInfo

from eitbench.errors import UsageError, format_name_list
from eitbench.io.files import list_result_files
from eitbench.results.schema import Result
from eitbench.results.store import read_result
from eitbench.tracking.credentials import redact_credentials
from eitbench.tracking.destination import Destination
from eitbench.tracking.experiments import find_logged_runs
from eitbench.tracking.identity import list_matching_ids
from eitbench.tracking.local_store import open_local_store
from eitbench.tracking.runs import create_run, upload_result

BACKOFF_SECONDS = 60  # after a failure of the store, before the next attempt
FINAL_BACKOFF_SECONDS = 5  # the same, for the last attempt of a command
MAX_ERROR_LENGTH = 400  # characters
PIPE_BUFFER_BYTES = 65_536


class Synchroniser:
    """Logs each result file of a workspace once. It keeps no state outside this process."""

    def __init__(self, destination: Destination) -> None:
        self._destination = destination
        self._checked_mtimes: dict[Path, int] = {}
        self._rejection_causes: dict[Path, str] = {}
        self._outage_cause: str | None = None
        self._outage_time = -math.inf

    def synchronise_store(self, backoff_seconds: float) -> None:
        """Log the missing results, unless the store failed within the last `backoff_seconds`."""
        if time.monotonic() - self._outage_time < backoff_seconds:
            return
        try:
            self._log_missing_results()
            self._outage_cause = None
        except Exception as error:
            self._outage_cause, self._outage_time = self._describe_cause(error), time.monotonic()

    def list_problems(self) -> list[str]:
        """Return one message for an outage of the store, and one for each cause of a rejection."""
        paths_by_cause = defaultdict(list)
        for path, cause in self._rejection_causes.items():
            paths_by_cause[cause].append(path)
        problems = [f"could not be updated ({self._outage_cause})"] if self._outage_cause else []
        for cause, paths in paths_by_cause.items():
            problems.append(f"rejected {format_name_list(paths, max_count=1)} ({cause})")
        return problems

    def _log_missing_results(self) -> None:
        destination = self._destination
        destination.directory.mkdir(parents=True, exist_ok=True)
        # Without the lock, two processes could both create the store, or both create a run.
        with FileLock(destination.directory / "lock"):
            uri = destination.uri
            client = MlflowClient(uri) if uri else open_local_store(destination)
            find_runs = cache(partial(find_logged_runs, client, destination))
            for path, mtime in self._find_unchecked_files().items():
                with suppress(UsageError):  # the commands that read a damaged file report it
                    self._log_result(client, read_result(path), find_runs)
                self._checked_mtimes[path] = mtime

    def _find_unchecked_files(self) -> dict[Path, int]:
        """Return the result files that are new or changed, with their modification times."""
        mtimes = {}
        for path in list_result_files(self._destination.workspace):
            with suppress(FileNotFoundError):  # another run has just deleted an outdated failure
                mtimes[path] = path.stat().st_mtime_ns
        return dict(sorted(mtimes.items() - self._checked_mtimes.items()))

    def _log_result(
        self, client: MlflowClient, result: Result, find_runs: Callable[[str], dict[str, RunInfo]]
    ) -> None:
        """Create the result's run, or finish an interrupted one. A deleted run stays deleted."""
        runs = find_runs(result.task)
        run = next(filter(None, map(runs.get, list_matching_ids(result))), None)
        try:
            run = run or create_run(client, self._destination, result)
            if run.status == "RUNNING" and run.lifecycle_stage != "deleted":
                upload_result(client, self._destination, result, run)
        except Exception as error:
            client.search_experiments(max_results=1)  # raises if the store itself has failed
            assert result.path is not None
            self._rejection_causes[result.path] = self._describe_cause(error)

    def _describe_cause(self, error: BaseException) -> str:
        while error.__cause__:
            error = error.__cause__
        text = redact_credentials(" ".join(str(error).split()), self._destination.uri)
        return f"{type(error).__name__}: {text[:MAX_ERROR_LENGTH]}"


def serve_requests(workspace: str, experiment: str) -> None:
    """Synchronise whenever standard input has data. At its end, print the problems as JSON."""
    destination = Destination(Path(workspace), os.environ["MLFLOW_TRACKING_URI"], experiment)
    synchroniser = Synchroniser(destination)
    with redirect_stdout(sys.stderr):
        while os.read(sys.stdin.fileno(), PIPE_BUFFER_BYTES):  # reads all pending requests
            synchroniser.synchronise_store(BACKOFF_SECONDS)
        synchroniser.synchronise_store(FINAL_BACKOFF_SECONDS)
    print(json.dumps(synchroniser.list_problems()))
