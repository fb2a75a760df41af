"""Detects overfitting to the public test set by scoring on a newly drawn holdout set."""

import secrets
from collections.abc import Iterator

import numpy as np

from eitbench.metrics.registry import METRICS
from eitbench.results.schema import Result
from eitbench.tasks.specs import Task

SEED_BIT_COUNT = 62
MAX_GAP_STANDARD_ERRORS = 4  # one-sided; the false positive rate is about 1 in 30,000


def draw_holdout_seed() -> int:
    """Return a seed that no submitter can predict."""
    return secrets.randbits(SEED_BIT_COUNT)


def make_holdout_task(task: Task, seed: int, sample_count: int | None = None) -> Task:
    """Return `task` with a test set drawn from `seed`. Its training data and fits are unchanged."""
    test_count = len(task.dataset.get_indices("test", sample_count))
    dataset = task.dataset.replace_fields(test_seed=seed, test=test_count)
    return task.replace_fields(name=f"{task.name}-fresh", dataset=dataset, custom=True)


def check_holdout_gap(public: Result, holdout: Result) -> Iterator[str]:
    """Yield a flag if the holdout score is significantly worse than the public one (z-test)."""
    metric = METRICS[public.ranking_metric]
    if metric.name not in holdout.metrics:
        yield f"the run on a fresh test set has no {metric.name}: {holdout.cause}"
        return
    public_errors = metric.sign * np.array(public.samples[metric.name])
    holdout_errors = metric.sign * np.array(holdout.samples[metric.name])
    standard_error = np.sqrt(
        public_errors.var() / len(public_errors) + holdout_errors.var() / len(holdout_errors)
    )
    if holdout_errors.mean() - public_errors.mean() > MAX_GAP_STANDARD_ERRORS * standard_error:
        yield (
            f"it is worse on a fresh test set by over {MAX_GAP_STANDARD_ERRORS} standard errors, "
            "so the method may have been fitted or tuned on the public test set"
        )
