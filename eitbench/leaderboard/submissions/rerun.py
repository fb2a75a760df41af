"""`eitbench verify --rerun`: reruns a submission on the public test set and on a holdout set."""

import shutil
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from eitbench.errors import UsageError, format_name_list
from eitbench.leaderboard.submissions.claims import find_discrepancies
from eitbench.leaderboard.submissions.holdout import (
    check_holdout_gap,
    draw_holdout_seed,
    make_holdout_task,
)
from eitbench.leaderboard.submissions.source_provenance import (
    check_versions,
    compare_source_files,
    format_fetch_instructions,
    list_user_methods,
)
from eitbench.loading.discovery import find_method, list_methods
from eitbench.loading.source import Source
from eitbench.results.command import substitute_method_paths
from eitbench.results.schema import Result
from eitbench.runner.api import run


@dataclass(frozen=True)
class Verdict:
    """The outcome of verifying one result.

    Attributes:
        scores: The ranking metric of each run that has it: "claimed", "rerun" and "fresh".
        flags: The reasons why the result is not verified. It is verified if there are none.
        matching_files: The source files whose hashes equal the submitted ones, as text.
    """

    scores: dict[str, float]
    flags: list[str]
    matching_files: str = ""

    @classmethod
    def from_results(cls, claim: Result, flags: Iterable[str], **reruns: Result | None) -> Self:
        """Collect the ranking metric of `claim` and of each of the named `reruns`."""
        metric = claim.ranking_metric
        scores = {
            label: result.metrics[metric]
            for label, result in {"claimed": claim, **reruns}.items()
            if result and metric in result.metrics
        }
        return cls(scores, list(flags))


def verify_by_rerun(
    claim: Result, method_paths: list[str], workspace: Path, serial: bool
) -> Verdict:
    """Rerun `claim`, whose methods that are not installed are at `method_paths`."""
    if not claim.methods:
        raise UsageError("the result was scored from an answer file, so it has no code to rerun")
    paths_by_name = {find_method(path).name: path for path in method_paths}
    # Compared before any import, so that code other than the submitted code is never executed.
    if flags := [*check_versions(claim), *_check_source_files(claim, paths_by_name)]:
        return Verdict.from_results(claim, flags)
    file_names = [name for method in list_user_methods(claim) for name in method.files or ()]
    verdict = _rerun_and_compare(claim, paths_by_name, workspace, serial)
    return replace(verdict, matching_files=format_name_list(file_names))


def _check_source_files(claim: Result, paths_by_name: dict[str, str]) -> list[str]:
    references = {listing.name: listing.name for listing in list_methods()} | paths_by_name
    methods = list_user_methods(claim)
    if missing := [method for method in methods if method.name not in references]:
        raise UsageError("; ".join(format_fetch_instructions(claim, method) for method in missing))
    flags = []
    for method in methods:
        source = Source.read(find_method(references[method.name]))
        if differences := list(compare_source_files(method, source)):
            flags += [*differences, format_fetch_instructions(claim, method)]
    return flags


def _rerun_and_compare(
    claim: Result, paths_by_name: dict[str, str], workspace: Path, serial: bool
) -> Verdict:
    task, metric = claim.load_task(), claim.ranking_metric
    tasks = [task]
    if not task.dataset.measured:
        tasks.append(make_holdout_task(task, draw_holdout_seed()))
    # In the user's workspace, a submitted method would replace results of the same name.
    verify_workspace = workspace / "verify"
    if (workspace / "data").is_dir():
        shutil.copytree(workspace / "data", verify_workspace / "data", dirs_exist_ok=True)
    public, *holdouts = run(
        tasks,
        substitute_method_paths(claim.entry, paths_by_name),
        preset=claim.preset or "quick",
        seed=claim.seed or 0,
        workspace=verify_workspace,
        tracking=False,
        quiet=True,
        serial=serial,
    )
    if public.custom:
        raise UsageError(
            f"the code given for {claim.entry} has the name of a built-in method: "
            "omit its --method to rerun the built-in code"
        )
    if metric not in public.metrics:
        flag = f"the rerun on {public.task} has no {metric}: {public.cause}"
        return Verdict.from_results(claim, [flag])
    flags = list(find_discrepancies(claim, public))
    holdout = holdouts[0] if holdouts else None
    if holdout:
        flags += check_holdout_gap(public, holdout)
    return Verdict.from_results(claim, flags, rerun=public, fresh=holdout)
