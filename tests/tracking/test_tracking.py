"""Synchronisation with real MLflow stores. Most tests avoid the slow start of the subprocess."""

import re
import shutil
import socket
import sqlite3
import subprocess
import time
import urllib.request
from contextlib import chdir, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from eitbench.cli.browse import choose_port
from eitbench.errors import UsageError
from eitbench.io.files import compute_digest
from eitbench.results.schema import MethodRecord
from eitbench.results.store import read_result, save_result
from eitbench.tracking.credentials import redact_credentials
from eitbench.tracking.destination import Destination
from eitbench.tracking.local_check import is_local_store_current
from eitbench.tracking.tracker import Tracker, build_mlflow_environment
from tests.support.boards import make_result
from tests.support.commands import build_command, run_serial, wait_until
from tests.support.files import ROOT, write_method
from tests.support.networks import make_small_settings
from tests.support.stores import list_mlflow_runs, open_mlflow_client

pytestmark = pytest.mark.mlflow
SPECIAL_CHARACTERS = "what? 100% #1 %41 'a':b"
OVERLONG_NAME = "x" * 300  # MLflow allows 250 characters in a parameter's name


def synchronise_store(workspace, uri="", experiment=""):
    """Synchronise in this process, and return the list of problems."""
    with pytest.MonkeyPatch.context() as patch, chdir("."):
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore
        from mlflow.tracking._tracking_service.utils import _tracking_store_registry

        from eitbench.tracking.synchroniser import Synchroniser

        # Simulate a new process: MLflow caches stores by URI, and the local URI is relative.
        patch.setattr(SqlAlchemyStore, "_engine_map", {})
        _tracking_store_registry._get_store_with_resolved_uri.cache_clear()
        synchroniser = Synchroniser(Destination(workspace, uri, experiment))
        synchroniser.synchronise_store(backoff_seconds=0)
        return synchroniser.list_problems()


def add_result(workspace, entry, **method_fields):
    method = MethodRecord(name=entry, hash="0", **{"settings": {}} | method_fields)
    return make_result(workspace / "results", entry, 0.5, methods=(method,))


def list_finished_entries(workspace=".eitbench", uri=None):
    runs = list_mlflow_runs(workspace, uri)
    return sorted(run.data.params["entry"] for run in runs if run.info.status == "FINISHED")


def query_runs(store_path):
    """Return each run's name, status and lifecycle stage, bypassing MLflow's cached connections."""
    with closing(sqlite3.connect(store_path)) as store:
        return sorted(store.execute("SELECT name, status, lifecycle_stage FROM runs"))


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def original_workspace(tmp_path_factory):
    workspace = tmp_path_factory.mktemp("original")
    add_result(workspace, "first", version=3)
    assert synchronise_store(workspace) == []
    return workspace


@pytest.fixture
def workspace(original_workspace, tmp_path):
    """A copy of a workspace whose store has the one result "first"."""
    return shutil.copytree(original_workspace, tmp_path / ".eitbench")


def test_run_fills_store_after_interrupted_store_creation():
    workspace = Path(SPECIAL_CHARACTERS).resolve()

    def is_partly_created():
        with suppress(FileNotFoundError):
            return any(path.stat().st_size for path in workspace.rglob("*.db"))

    with pytest.raises(KeyboardInterrupt), Tracker(workspace) as tracker:
        tracker.request_synchronisation()
        wait_until(is_partly_created)
        raise KeyboardInterrupt

    broken = write_method("broken", "def fit(self, train, context): 1 / 0")
    settings = make_small_settings("deeponet", checks=2)
    options = {"tracking": True, "experiment": "mine", "workspace": workspace}
    result, _ = run_serial("deeponet", broken, settings=settings, **options)
    client = open_mlflow_client(workspace)
    failed, finished = sorted(list_mlflow_runs(workspace), key=lambda logged: logged.info.status)
    assert (failed.info.status, finished.info.status) == ("FAILED", "FINISHED")
    assert client.get_experiment(finished.info.experiment_id).name == "mine/tiny"
    assert finished.data.metrics.items() >= result.metrics.items()
    assert finished.data.params["deeponet.steps"] == "4"
    losses = client.get_metric_history(finished.info.run_id, "deeponet/loss")
    assert [point.step for point in losses] == [2, 4]
    assert list(workspace.glob(f"mlflow/artifacts/{finished.info.run_id}/artifacts/previews.png"))
    assert {path.name for path in Path().iterdir()} == {
        SPECIAL_CHARACTERS,
        "broken.py",
        "tiny.toml",
    }


def test_synchroniser_logs_method_version(workspace):
    (logged,) = list_mlflow_runs()
    assert logged.data.tags["first.version"] == "3"


def test_synchroniser_finishes_interrupted_upload(workspace):
    (logged,) = list_mlflow_runs()
    open_mlflow_client().update_run(logged.info.run_id, status="RUNNING")
    assert not is_local_store_current(Destination(workspace))
    assert synchronise_store(workspace) == []
    (resumed,) = list_mlflow_runs()
    assert (resumed.info.run_id, resumed.info.status) == (logged.info.run_id, "FINISHED")
    assert is_local_store_current(Destination(workspace))


def test_synchroniser_refills_deleted_local_store(workspace):
    store_path = workspace / "mlflow" / "mlflow.db"
    store_path.unlink()
    assert not is_local_store_current(Destination(workspace))
    assert synchronise_store(workspace) == []
    assert query_runs(store_path) == [("first", "FINISHED", "active")]


def test_synchroniser_refills_reset_external_store(workspace):
    empty_store = Path(shutil.copy(workspace / "mlflow" / "mlflow.db", "empty.db"))
    with closing(sqlite3.connect(empty_store)) as store, store:
        store.execute("DELETE FROM runs")
        store.execute("DELETE FROM experiments WHERE name != 'Default'")
    for _ in range(2):
        store_path = Path(shutil.copy(empty_store, "external.db")).resolve()
        assert synchronise_store(workspace, f"sqlite:///{store_path}") == []
        assert query_runs(store_path) == [("first", "FINISHED", "active")]


@pytest.mark.parametrize(
    ("deletes_run", "deletes_experiment"), [(True, False), (False, True), (True, True)]
)
def test_synchroniser_never_restores_deleted_runs(workspace, deletes_run, deletes_experiment):
    client, (logged,) = open_mlflow_client(), list_mlflow_runs()
    if deletes_run:
        client.delete_run(logged.info.run_id)
    if deletes_experiment:
        client.delete_experiment(logged.info.experiment_id)
    assert is_local_store_current(Destination(workspace))
    assert synchronise_store(workspace) == [] and list_mlflow_runs() == []
    add_result(workspace, "second")
    assert synchronise_store(workspace) == []
    assert list_finished_entries() == ["second"]
    assert query_runs(workspace / "mlflow" / "mlflow.db") == [
        ("first", "FINISHED", "deleted"),
        ("second", "FINISHED", "active"),
    ]


def test_synchroniser_recognises_runs_of_first_release(workspace):
    result, (logged,) = read_result(next(workspace.glob("results/*/*.json"))), list_mlflow_runs()
    released_id = compute_digest(result.key, result.stem, result.status)
    open_mlflow_client().set_tag(logged.info.run_id, "eitbench.id", released_id)
    assert is_local_store_current(Destination(workspace))
    assert synchronise_store(workspace) == []
    assert list_finished_entries() == ["first"]


def test_synchroniser_logs_rerun_only_if_scores_changed(workspace):
    result = add_result(workspace, "first", version=3)
    assert synchronise_store(workspace) == [] and list_finished_entries() == ["first"]
    rerun = make_result(Path("other"), "first", 0.25, methods=result.methods).replace_fields(
        key=result.key
    )
    save_result(workspace / "results", rerun)
    assert not is_local_store_current(Destination(workspace))
    assert synchronise_store(workspace) == []
    scores = sorted(logged.data.metrics["re"] for logged in list_mlflow_runs())
    assert scores == pytest.approx([0.25, 0.5])


def test_synchroniser_writes_only_inside_copied_workspace(original_workspace):
    original_files = read_files(original_workspace)
    copy = shutil.copytree(original_workspace, Path(SPECIAL_CHARACTERS).resolve())
    assert is_local_store_current(Destination(copy))
    add_result(copy, "second")
    assert synchronise_store(copy) == []
    assert read_files(original_workspace) == original_files
    assert list_finished_entries(copy) == ["first", "second"]
    for logged in list_mlflow_runs(copy):
        assert logged.info.artifact_uri.startswith(copy.as_uri())
        (artifact,) = open_mlflow_client(copy).list_artifacts(logged.info.run_id)
        assert artifact.path == f"{logged.info.run_name}.json"


def test_synchroniser_writes_no_artifact_into_other_workspace(original_workspace, workspace):
    """The external database's first experiment has its artifacts in the original workspace."""
    original_files = read_files(original_workspace)
    uri = f"sqlite:///{shutil.copy(original_workspace / 'mlflow' / 'mlflow.db', Path.cwd())}"
    add_result(workspace, "second")
    make_result(workspace / "results", "third", 0.5, task="disks-full-noise5")
    assert synchronise_store(workspace, uri) == []
    assert read_files(original_workspace) == original_files
    assert list_finished_entries(uri=uri) == ["first", "second", "third"]
    assert [path.name for path in Path("artifacts").rglob("*.json")] == ["third.json"]


def test_synchroniser_logs_curves_with_invalid_names(workspace):
    names = ["/loss", "loss", "a//b", "../up", "x/./y/", "", "50% = a+b", "n" * 1000]
    add_result(workspace, "odd", curves={name: [(1, index)] for index, name in enumerate(names)})
    assert synchronise_store(workspace) == []
    (logged,) = (logged for logged in list_mlflow_runs() if logged.info.run_name == "odd")
    curves = {key: value for key, value in logged.data.metrics.items() if key.startswith("odd")}
    assert sorted(curves.values()) == list(range(len(names)))
    assert (curves["odd/loss"], curves["odd/a/b"]) == (1, 2)


def test_synchroniser_logs_all_results_to_named_experiment(workspace, monkeypatch):
    monkeypatch.setenv("EITBENCH_EXPERIMENT", "/Shared/eit")
    assert Tracker(workspace, experiment="mine").destination.experiment == "mine"
    assert not is_local_store_current(Tracker(workspace).destination)
    add_result(workspace, "second")
    synchronise_store(workspace, experiment=Tracker(workspace).destination.experiment)
    synchronise_store(workspace)  # without an experiment name, as `ui` does
    client = open_mlflow_client()
    assert sorted(
        (client.get_experiment(logged.info.experiment_id).name, logged.info.run_name)
        for logged in list_mlflow_runs()
    ) == [
        ("/Shared/eit/disks-full", "first"),
        ("/Shared/eit/disks-full", "second"),
        ("eitbench/disks-full", "first"),
    ]


def test_manual_example_reads_local_store(workspace):
    manual = (ROOT / "docs" / "clusters.md").read_text(encoding="utf-8")
    (example,) = re.findall("```python\n(.*?)```", manual, re.DOTALL)
    exec(example, scope := {})
    assert scope["scores"] == {"first": pytest.approx(0.5)}


@pytest.mark.parametrize(
    "uri, message",
    [
        ("http://ann:hunter2@host", "request to http://ann:hunter2@host/api failed"),
        ("http://ann:Hunter2/x@host", "failed to parse ann:hunter2"),
        ("postgresql://ann:a%40hunter2@host/db", "wrong password a@hunter2"),
        ("http://host?token=hunter2", "no route to /?token=hunter2"),
    ],
)
def test_redact_credentials_hides_every_password_fragment(uri, message):
    assert "hunter2" not in redact_credentials(message, uri)
    assert redact_credentials(message, uri).split()[0] == message.split()[0]


def test_build_mlflow_environment_keeps_user_timeout_and_retries(monkeypatch):
    timeout, retries = "MLFLOW_HTTP_REQUEST_TIMEOUT", "MLFLOW_HTTP_REQUEST_MAX_RETRIES"
    monkeypatch.setenv(timeout, "300")
    monkeypatch.delenv(retries, raising=False)
    assert build_mlflow_environment().items() >= {timeout: "300", retries: "1"}.items()
    monkeypatch.setenv(retries, "9")
    assert build_mlflow_environment()[retries] == "9"


def test_choose_port_avoids_occupied_default_and_rejects_occupied_request():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        assert choose_port(None, default=port) not in (0, port)
        with pytest.raises(UsageError, match=f"--port {port} cannot be used"):
            choose_port(port, default=0)
    assert choose_port(None, default=port) == port


@contextmanager
def start_mlflow_server(port, workspace):
    """Run `eitbench ui`, which is a real `mlflow server`."""

    def is_healthy():
        with suppress(OSError):
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).read()

    arguments = build_command("ui", "--port", port, "--workspace", workspace)
    with psutil.Popen(arguments, stderr=subprocess.DEVNULL) as server:
        try:
            wait_until(is_healthy)
            listening_addresses = {
                connection.laddr.ip
                for process in [server, *server.children(recursive=True)]
                for connection in process.net_connections()
                if connection.status == "LISTEN"
            }
            assert listening_addresses == {"127.0.0.1"}
            yield
        finally:
            for process in [*server.children(recursive=True), server]:
                process.kill()


def test_tracker_recovers_from_outage_and_skips_rejected_result(original_workspace, monkeypatch):
    port = choose_port(0, default=0)
    uri, workspace = f"http://ann:hunter2@127.0.0.1:{port}", Path(".eitbench").resolve()
    invalid = add_result(workspace, "bad", settings={OVERLONG_NAME: 1})
    add_result(workspace, "good")
    start_time = time.monotonic()
    outage = f"MLflow at http://127.0.0.1:{port} could not be updated .*Connection refused"
    with pytest.warns(UserWarning, match=outage) as outage_warnings, Tracker(workspace, uri):
        pass
    assert time.monotonic() - start_time < 60

    with start_mlflow_server(port, shutil.copytree(original_workspace, SPECIAL_CHARACTERS)):
        monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
        rejection = f"rejected {re.escape(str(invalid.path))} .*length of 250"
        with pytest.warns(UserWarning, match=rejection) as rejection_warnings, Tracker(workspace):
            pass
        assert len(synchronise_store(workspace, uri)) == 1
        assert list_finished_entries(uri=uri) == ["first", "good"]
        open_mlflow_client(uri=uri).delete_experiment(
            list_mlflow_runs(uri=uri)[0].info.experiment_id
        )
        add_result(workspace, "new")
        assert synchronise_store(workspace, uri) == []
        assert list_finished_entries(uri=uri) == ["new"]
    messages = [str(warning.message) for warning in [*outage_warnings, *rejection_warnings]]
    assert not any("hunter2" in message for message in messages)
    assert not any(b"hunter2" in content for content in read_files(Path()).values())
    assert not (workspace / "mlflow" / "mlflow.db").exists()
