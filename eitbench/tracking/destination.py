"""The store and the experiments that receive a workspace's results. Does not import MLflow."""

from dataclasses import dataclass
from pathlib import Path

from eitbench.tracking.credentials import strip_credentials

DEFAULT_EXPERIMENT = "eitbench"
STORE_FILE_NAME = "mlflow.db"
#: The workspace's store. The URI is relative, because MLflow misreads paths with `?` or `%`.
LOCAL_STORE_URI = f"sqlite:///{STORE_FILE_NAME}"


@dataclass(frozen=True)
class Destination:
    """Where the results of a workspace are logged.

    Attributes:
        workspace: The absolute path of the workspace.
        uri: The tracking URI. If it is empty, the local store in the workspace is used.
        experiment: The prefix of the experiments' names. If it is empty, new runs get the prefix
            `DEFAULT_EXPERIMENT`, and a result that is logged under any prefix is not logged again.
    """

    workspace: Path
    uri: str = ""
    experiment: str = ""

    def __str__(self) -> str:
        return strip_credentials(self.uri) if self.uri else f"sqlite:///{self.local_store}"

    @property
    def directory(self) -> Path:
        """The directory of the local store, its artifacts and the lock file."""
        return self.workspace / "mlflow"

    @property
    def local_store(self) -> Path:
        """The SQLite file of the local store."""
        return self.directory / STORE_FILE_NAME

    @property
    def artifact_directory(self) -> Path:
        """The directory of the local store's artifacts."""
        return self.directory / "artifacts"

    def get_experiment_name(self, task: str) -> str:
        """Return the name of the experiment that receives the new results of a task."""
        return f"{(self.experiment or DEFAULT_EXPERIMENT).rstrip('/')}/{task}"

    def matches_experiment(self, name: str, task: str) -> bool:
        """Return whether a run in the experiment `name` counts as a logged result of the task."""
        if self.experiment:
            return name == self.get_experiment_name(task)
        return name.endswith(f"/{task}")
