"""Selects the metrics that a task's tables show. Nothing heavy is imported here."""

from collections.abc import Iterable

from eitbench.metrics.registry import list_metrics
from eitbench.results.schema import Result
from eitbench.tasks.specs import Task


def has_posteriors(results: Iterable[Result]) -> bool:
    """Return whether any of `results` scored several posterior draws per sample."""
    return any("spread_ratio" in result.metrics for result in results)


def list_table_metrics(task: Task, completers: bool, posteriors: bool = False) -> list[str]:
    """Return the names of a table's metrics, with the ranking metric first.

    Args:
        task: The task of the table.
        completers: Whether the table compares completed matrices instead of reconstructions.
        posteriors: Whether to include the metrics that only a posterior has.
    """
    metrics = list_metrics("completed" if completers else task.scores)
    names = [metric.name for metric in metrics if posteriors or not metric.is_posterior_metric]
    return sorted(names, key=lambda name: name != task.metric)
