"""Evaluates every applicable metric on a batch of validated answers."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from eitbench.data.samples import Samples
from eitbench.evaluation.answers import Answer, GroundTruth, Images, Posterior, get_point_estimate
from eitbench.metrics.registry import list_metrics
from eitbench.results.previews import Layers
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Task


@dataclass(frozen=True)
class BatchScores:
    """The per-sample values of each metric for one batch, and the batch's preview layers."""

    metrics: dict[str, list[float]] = field(default_factory=dict)
    layers: Layers = field(default_factory=dict)


def score_answers(task: Task, samples: Samples, answers: Iterable[Answer]) -> BatchScores:
    """Score the `answers` that the stages of one entry predicted for `samples`."""
    ground_truth = GroundTruth(task, samples, build_setup(task.dataset.setup))
    scores = BatchScores()
    for answer in answers:
        point = get_point_estimate(answer).convert_for_task(task, ground_truth.setup)
        if point is None:
            continue
        comparison = point.pair_with_truth(ground_truth)
        scores.layers.update(point.get_preview_layers(comparison))
        if isinstance(answer, Posterior) and isinstance(point, Images):
            comparison = replace(comparison, draws=answer.array)
            scores.layers.update(answer.layers())
        for metric in list_metrics(point.name):
            assert metric.formula is not None
            if (values := metric.formula(comparison)) is not None:
                scores.metrics[metric.name] = values.tolist()
    if task.dataset.measured:  # a third party's ground truth is not redistributed in previews
        scores.layers.pop("truth", None)
    return scores
