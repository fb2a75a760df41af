"""Creates the workspace's MLflow store, and updates its paths after the workspace has moved."""

import os
import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from mlflow import MlflowClient
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

from eitbench.tracking.destination import LOCAL_STORE_URI, STORE_FILE_NAME, Destination

#: Matches the URI of the artifact directory of any workspace.
WORKSPACE_ARTIFACT_ROOT = re.compile(r"^file:.*/mlflow/artifacts")


def open_local_store(destination: Destination) -> MlflowClient:
    """Return a client of the local store. This changes the working directory to the store's."""
    os.chdir(destination.directory)
    if not destination.local_store.exists() or not destination.local_store.stat().st_size:
        _create_store(destination)
    _relocate_artifacts(destination)
    return MlflowClient(LOCAL_STORE_URI)


def _create_store(destination: Destination) -> None:
    """Create the store atomically, because MLflow cannot open a partly initialised one."""
    with tempfile.TemporaryDirectory(dir=".") as directory:
        temporary_path = Path(Path(directory).name, STORE_FILE_NAME)
        artifact_uri = destination.artifact_directory.as_uri()
        store = SqlAlchemyStore(f"sqlite:///{temporary_path.as_posix()}", artifact_uri)
        store.engine.dispose()  # Windows cannot rename an open file
        temporary_path.replace(STORE_FILE_NAME)


def _relocate_artifacts(destination: Destination) -> None:
    """Point the stored absolute artifact paths at this workspace. MLflow has no API for that."""
    root = destination.artifact_directory.as_uri()
    with closing(sqlite3.connect(STORE_FILE_NAME)) as store, store:
        store.create_function(
            "relocate", 1, lambda uri: uri and WORKSPACE_ARTIFACT_ROOT.sub(root, uri)
        )
        for table, column in ("experiments", "artifact_location"), ("runs", "artifact_uri"):
            store.execute(
                f"UPDATE {table} SET {column} = relocate({column}) "
                f"WHERE {column} != relocate({column})"
            )
