"""Converts a result into the parameters, tags, metrics and artifacts of an MLflow run."""

import re

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunInfo, RunTag

from eitbench.plotting import preview_images
from eitbench.results import previews
from eitbench.results.schema import Result
from eitbench.results.truncation import truncate_text
from eitbench.tracking.destination import Destination
from eitbench.tracking.experiments import get_artifact_location, open_experiment
from eitbench.tracking.identity import ID_TAG, compute_result_id

MAX_NAME_LENGTH = 240  # MLflow allows 250, which leaves room for a disambiguating suffix
_WORKSPACE_RUN_URI = re.compile(r"(file:.*/mlflow/artifacts)/\w{32}/artifacts")


def create_run(client: MlflowClient, destination: Destination, result: Result) -> RunInfo:
    """Create an empty run for `result`, whose status is RUNNING until `upload_result` ends."""
    experiment_id = open_experiment(client, destination, result.task)
    tags = {ID_TAG: compute_result_id(result)}
    return client.create_run(experiment_id, _get_timestamp(result), tags, _format_name(result)).info


def upload_result(
    client: MlflowClient, destination: Destination, result: Result, run: RunInfo
) -> None:
    """Fill and terminate a run. MLflow ignores repeated values, so an upload can be repeated."""
    client.log_batch(run.run_id, _build_metrics(result), _build_params(result), _build_tags(result))
    if not _is_in_another_workspace(run.artifact_uri, destination):
        if samples := previews.decode_previews(result):
            client.log_image(
                run.run_id,
                preview_images.render_montage(samples, result.load_task()),
                "previews.png",
            )
        client.log_artifact(run.run_id, str(result.path))
    status = "FAILED" if result.status == "failed" else "FINISHED"
    client.set_terminated(run.run_id, status, _get_timestamp(result))


def _get_timestamp(result: Result) -> int:
    """Return the result's creation time in milliseconds since the epoch."""
    return int(result.provenance.created.timestamp() * 1000)


def _format_name(result: Result) -> str:
    """Return the result's file stem, with its hash of custom settings replaced by the settings."""
    if not (result.changes or result.fit_on):
        return result.stem
    training_task = [f"fitted on {result.fit_on.task}"] if result.fit_on else []
    words = [result.stem.rpartition(".")[0], *result.changes, *training_task]
    return truncate_text(" ".join(words), MAX_NAME_LENGTH)


def _is_in_another_workspace(artifact_uri: str, destination: Destination) -> bool:
    """An external database keeps the artifact path of the workspace that created an experiment."""
    match = _WORKSPACE_RUN_URI.fullmatch(artifact_uri)
    writable_roots = destination.artifact_directory.as_uri(), get_artifact_location(destination)
    return match is not None and match[1] not in writable_roots


def _build_params(result: Result) -> list[Param]:
    names = "task", "entry", "preset", "seed", "split", "limit"
    params = {name: getattr(result, name) for name in names}
    if result.fit_on:
        params["fit_on"] = result.fit_on.task
    for method in result.methods:
        params |= {f"{method.name}.{key}": value for key, value in method.settings.items()}
    return [Param(key, str(value)) for key, value in params.items()]


def _build_tags(result: Result) -> list[RunTag]:
    tags: dict[str, object] = {
        "fingerprint": result.fingerprint,
        "status": result.status,
        "reason": result.cause,
        "commit": result.provenance.commit,
        "hardware": ", ".join(result.provenance.hardware),
    }
    tags |= {f"{method.name}.version": method.version for method in result.methods}
    return [RunTag(key, str(value)) for key, value in tags.items() if value]


def _build_metrics(result: Result) -> list[Metric]:
    costs = result.cost.model_dump(exclude_none=True) if result.cost else {}
    curves = {name: [(0, value)] for name, value in (result.metrics | costs).items()}
    for method in result.methods:
        # If two names collide after sanitising, the one that was already valid keeps its name.
        for name in sorted(method.curves, key=lambda name: name != _sanitise_metric_name(name)):
            key = _sanitise_metric_name(f"{method.name}/{name}")
            if key in curves:
                key = f"{key}_{len(curves)}"
            curves[key] = method.curves[name]
    timestamp = _get_timestamp(result)
    return [
        Metric(key, value, timestamp, step)
        for key, curve in curves.items()
        for step, value in curve
    ]


def _sanitise_metric_name(name: str) -> str:
    """MLflow accepts only names that are valid, normalised relative paths."""
    parts = re.sub(r"[^\w\-/]+", "_", name)[:MAX_NAME_LENGTH].split("/")
    return "/".join(part for part in parts if part)
