"""Reads back what was logged to MLflow."""

import os
from pathlib import Path
from urllib.parse import quote


def open_mlflow_client(workspace=".eitbench", uri=None):
    """Return a client of the store at `uri`, by default the workspace's local store."""
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    from mlflow import MlflowClient

    # MLflow caches a store by its URI, so the path must be absolute.
    store = Path(workspace, "mlflow", "mlflow.db").resolve()
    return MlflowClient(uri or f"sqlite:///{quote(str(store))}")


def list_mlflow_runs(workspace=".eitbench", uri=None):
    """Return the active runs of all active experiments."""
    client = open_mlflow_client(workspace, uri)
    return client.search_runs(
        [experiment.experiment_id for experiment in client.search_experiments()]
    )
