"""Assembles a result from the reports of its steps."""

import json
import os
import pickle
import platform
import subprocess
from collections import defaultdict
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, distribution
from typing import Any

from eitbench import __version__
from eitbench.io.files import PACKAGE_DIRECTORY
from eitbench.results import previews
from eitbench.results.schema import Cost, Provenance, Result, summarise_scores
from eitbench.runner.planning.planner import RunSpec
from eitbench.runner.steps.cache import Cache
from eitbench.runtime.libraries import get_numerical_versions

Report = dict[str, Any]


def collect_result(spec: RunSpec, cache: Cache) -> tuple[Result, bytes]:
    """Return the result of a reached goal, and its preview image as a PNG."""
    assert spec.goal is not None
    steps, template = spec.goal.inputs, spec.template
    fit_reports = [cache.read_report(step.key) for step in steps["fit"]]
    prediction_reports = [cache.read_report(step.key) for step in steps["predict"]]
    sample_scores: dict[str, list[float]] = defaultdict(list)
    preview_candidates: dict[int, previews.Layers] = {}
    for step in steps["score"]:
        preview_candidates |= pickle.loads(cache.read_payload(step.key))
        for metric, values in cache.read_report(step.key).items():
            sample_scores[metric] += values
    preview_indices = previews.select_preview_samples(spec.task, sample_scores)
    layout, preview_image = previews.encode_previews(
        spec.task, preview_candidates, *preview_indices
    )
    curves = {report["name"]: report["curves"] for report in fit_reports}
    result = template.replace_fields(
        status="ok",
        cost=_sum_costs(fit_reports, prediction_reports),
        methods=[
            method.replace_fields(curves=curves.get(method.name, {})) for method in template.methods
        ],
        provenance=make_provenance(fit_reports + prediction_reports),
        previews=layout,
        **summarise_scores(sample_scores),
    )
    return result, preview_image


def make_provenance(reports: list[Report]) -> Provenance:
    """Return the present versions, and the hardware that `reports` name."""
    versions = {"eitbench": __version__, "python": platform.python_version()}
    return Provenance(
        commit=_get_commit(),
        versions=versions | get_numerical_versions(),
        hardware=tuple(sorted({report["hardware"] for report in reports})),
        gpu=any(report["gpu"] for report in reports),
    )


def _sum_costs(fit_reports: list[Report], prediction_reports: list[Report]) -> Cost:
    reports = fit_reports + prediction_reports
    cpu_seconds = sum(report["cpu"] for report in reports)
    calibration_count = sum(report["calibrations"] for report in reports)
    calibration_seconds = round(cpu_seconds / calibration_count, 6) if calibration_count else None
    return Cost(
        fit_seconds=round(sum(report["seconds"] for report in fit_reports), 3),
        predict_seconds=round(sum(report["seconds"] for report in prediction_reports), 4),
        cpu_seconds=round(cpu_seconds, 3),
        calibration_seconds=calibration_seconds,
        peak_memory_mb=round(max(report["memory"] for report in reports) / 1e6),
        forward_solves=sum(report["solves"] for report in reports),
        parameters=sum(report["parameters"] for report in fit_reports),
    )


@cache
def _get_commit() -> str | None:
    """Return eitbench's commit, from $EITBENCH_COMMIT, the checkout or pip's record of the URL."""
    if commit := os.environ.get("EITBENCH_COMMIT"):
        return commit
    with suppress(OSError, subprocess.CalledProcessError, PackageNotFoundError):
        if (PACKAGE_DIRECTORY.parent / ".git").exists():
            command = ["git", "describe", "--always", "--dirty", "--abbrev=12", "--exclude=*"]
            return subprocess.check_output(
                command, cwd=PACKAGE_DIRECTORY, text=True, stderr=subprocess.DEVNULL
            ).strip()
        origin = json.loads(distribution("eitbench").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id")
    return None
