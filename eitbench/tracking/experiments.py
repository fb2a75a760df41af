"""Finds the logged runs of a task, and creates or reopens its experiment."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import RunInfo, ViewType
from sqlalchemy import make_url

from eitbench.tracking.destination import Destination
from eitbench.tracking.identity import ID_TAG

DATABASE_SCHEMES = "sqlite", "postgresql", "mysql", "mssql"


def find_logged_runs(
    client: MlflowClient, destination: Destination, task: str
) -> dict[str, RunInfo]:
    """Return the task's runs, including deleted ones, by the value of their `ID_TAG`."""
    experiments = _iterate_pages(
        partial(client.search_experiments, ViewType.ALL, filter_string=f"name LIKE '%/{task}'")
    )
    return {
        run.data.tags[ID_TAG]: run.info
        for experiment in experiments
        if destination.matches_experiment(experiment.name, task)
        for run in _list_runs(client, experiment.experiment_id)
        if ID_TAG in run.data.tags
    }


def open_experiment(client: MlflowClient, destination: Destination, task: str) -> str:
    """Return the id of the active experiment for the task's new runs, creating it if necessary."""
    name = destination.get_experiment_name(task)
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return client.create_experiment(name, get_artifact_location(destination))
    if experiment.lifecycle_stage == "deleted":
        # A deleted experiment keeps its name, and restoring it restores all its runs.
        deleted_runs = list(_list_runs(client, experiment.experiment_id))
        client.restore_experiment(experiment.experiment_id)
        for run in deleted_runs:
            client.delete_run(run.info.run_id)
    return experiment.experiment_id


def get_artifact_location(destination: Destination) -> str | None:
    """Return the artifact URI for a new experiment, or None to let a server choose it.

    With a database URI, MLflow's default would be the current directory.
    """
    if destination.uri.startswith("sqlite"):
        database = Path(make_url(destination.uri).database or "").resolve()
        return (database.parent / "artifacts").as_uri()
    if not destination.uri or destination.uri.startswith(DATABASE_SCHEMES):
        return destination.artifact_directory.as_uri()
    return None


def _list_runs(client: MlflowClient, experiment_id: str) -> Iterator[Any]:
    return _iterate_pages(partial(client.search_runs, [experiment_id], run_view_type=ViewType.ALL))


def _iterate_pages(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))
