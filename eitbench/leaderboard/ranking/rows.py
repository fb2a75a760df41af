"""A leaderboard row: the results of one entry on one task, aggregated over seeds."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean, stdev

import numpy as np

from eitbench.leaderboard.ranking.statistics import Estimate, Rank, SeedError
from eitbench.results.command import format_command
from eitbench.results.schema import Result
from eitbench.tasks.specs import ScoredSplit

MAX_CAUSE_LENGTH = 240  # characters


@dataclass(eq=False)
class Row:
    """The results of one entry, preset and task that differ only in their seed.

    Attributes:
        results: One result per seed, all from the same code and settings.
        origin: "verified", "self-reported", or "yours" for results from the workspace.
        rank: None if the row is not ranked.
        outdated: Whether a method has a newer version or, if it is user code, newer source files.
        superseded: Whether it is outdated and the task has a newer row with the same `identity`.
        imputed_seed_std: For a row with one seed, the assumed standard deviation over seeds, as a
            fraction of the score.
        sweep_labels: The settings that other rows of a sweep override and this row does not.
    """

    results: list[Result]
    origin: str
    rank: Rank | None = None
    outdated: bool = False
    superseded: bool = False
    imputed_seed_std: float = 0
    sweep_labels: list[str] = field(default_factory=list)

    @property
    def first_result(self) -> Result:
        """The result with the lowest seed, for the fields that all seeds share."""
        return self.results[0]

    @property
    def entry(self) -> str:
        return self.first_result.entry

    @property
    def preset(self) -> str | None:
        return self.first_result.preset

    @property
    def task_name(self) -> str:
        return self.first_result.task

    @property
    def split(self) -> ScoredSplit:
        return self.first_result.split

    @property
    def is_local(self) -> bool:
        """Whether the results come from the workspace instead of the published ones."""
        return self.origin == "yours"

    @cached_property
    def configuration(self) -> tuple:
        """A key for the options of the run, equal for the rows of one command on several tasks."""
        result = self.first_result
        settings = [method.numerical_settings for method in result.methods if result.custom]
        return self.entry, self.preset, json.dumps(settings), *result.departures

    @property
    def identity(self) -> tuple:
        """Like `configuration`, but different for a local and a published row."""
        return self.configuration, self.is_local

    @property
    def label(self) -> str:
        """The entry with all that distinguishes the row from others of the entry."""
        parts = [self.entry, self.preset, *self.sweep_labels, *self.first_result.departures]
        return " · ".join(filter(None, [*parts, "yours" if self.is_local else None]))

    @cached_property
    def marks(self) -> dict[str, str]:
        """How the row differs from a published score of the current code: tag → explanation."""
        result, marks = self.first_result, {}
        if self.is_local:
            marks["yours"] = "From your workspace, and not published."
        if result.status != "ok":
            marks[result.status] = result.cause[:MAX_CAUSE_LENGTH]
        if result.custom or result.definition:
            marks["custom"] = _explain_custom_result(result)
        if result.split != "test":
            marks[result.split] = f"Scored on the {result.split} samples, and so not ranked."
        if result.limit:
            marks["partial"] = f"Scored on the first {result.limit} samples only."
        if self.outdated:
            marks["older code"] = "Produced by an earlier version of the method."
        return marks

    @cached_property
    def metric(self) -> str:
        """The name of the ranking metric."""
        return self.first_result.ranking_metric

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The mean of each metric over seeds."""
        return {
            name: fmean(result.metrics[name] for result in self.results)
            for name in self.first_result.metrics
        }

    @property
    def score(self) -> float:
        return self.metrics[self.metric]

    @property
    def seconds(self) -> float | None:
        """The mean time to fit and predict on the standard core, over the seeds that have one."""
        times = [result.scaled_seconds for result in self.results]
        known_times = [seconds for seconds in times if seconds is not None]
        return fmean(known_times) if known_times else None

    @property
    def caveats(self) -> list[str]:
        result = self.first_result
        caveats = [caveat for method in result.methods for caveat in method.caveats]
        if result.about and result.about.extra_data:
            caveats.append(f"Extra training data: {result.about.extra_data}")
        if result.about and result.about.no_code:
            caveats.append("No code is available, so nobody else can rerun it.")
        return caveats

    @property
    def command(self) -> str:
        """The command line that reproduces the row."""
        return format_command(self.first_result, [result.seed or 0 for result in self.results])

    def estimate_metric(self, metric: str) -> Estimate:
        """Return the mean of `metric`, with its variation over samples and seeds."""
        samples = np.mean([result.samples[metric] for result in self.results], axis=0)
        if len(self.results) > 1:
            seed_error = SeedError.from_scores([result.metrics[metric] for result in self.results])
        else:
            seed_error = SeedError(self.imputed_seed_std * abs(self.metrics[metric]))
        # Datasets with one seed draw from the same random streams, so their samples are paired.
        dataset = self.first_result.load_task().dataset
        measured = dataset.measured if self.split == "test" else None  # validation is simulated
        test_set = dataset.get_seed(self.split), measured, len(samples)
        return Estimate(float(samples.mean()), {test_set: samples}, seed_error)

    def compute_seed_std(self, metric: str) -> float | None:
        """Return the standard deviation of `metric` over seeds, or None if there is one seed."""
        if len(self.results) < 2:
            return None
        return stdev(result.metrics[metric] for result in self.results)


def _explain_custom_result(result: Result) -> str:
    reasons = [f"Run with {', '.join(result.changes)}."] if result.changes else []
    if result.fit_on:
        reasons.append(f"Fitted on {result.fit_on.task}.")
    if result.custom and not reasons:
        reasons.append("Its settings or code differ from those of the named method.")
    return " ".join(reasons) or "Its task is not a published one."
