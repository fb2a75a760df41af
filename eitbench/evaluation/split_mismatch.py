"""Detects answers that were predicted for another split than the one being scored."""

from math import atanh, sqrt

from torch import Tensor
from torch.nn.functional import cosine_similarity

from eitbench.data.samples import Samples
from eitbench.evaluation.answers import Answer, GroundTruth, get_point_estimate
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import Task

#: The smallest significant difference of two Fisher z-scores, in units of 1 / sqrt(sample count).
#: For unrelated phantoms its standard deviation is 0.1 to 0.4, and 0.8 for those of `thorax`.
MIN_Z_DIFFERENCE = 2
MAX_CORRELATION = 1 - 1e-9  # keeps atanh finite


def matches_other_split(
    task: Task, answers: list[Answer], expected_samples: Samples, other_samples: Samples
) -> bool:
    """Return whether `answers` correlate significantly more with the other split's samples.

    Correlations are compared instead of errors, since one split may be easier than another.
    """
    sample_count, setup = len(expected_samples.indices), build_setup(task.dataset.setup)
    for answer in answers:
        if point := get_point_estimate(answer).convert_for_task(task, setup):
            expected = point.pair_with_truth(GroundTruth(task, expected_samples, setup))
            other = point.pair_with_truth(GroundTruth(task, other_samples, setup))
            expected_z = _compute_fisher_z(expected.prediction, expected.truth)
            other_z = _compute_fisher_z(other.prediction, other.truth)
            if other_z - max(expected_z, 0) > MIN_Z_DIFFERENCE / sqrt(sample_count):
                return True
    return False


def _compute_fisher_z(predictions: Tensor, truth: Tensor) -> float:
    """Return atanh of the correlation of two batches, each centred on its mean over the samples."""

    def centre_batch(batch: Tensor) -> Tensor:
        return (batch.double() - batch.double().mean(0)).flatten()

    correlation = float(cosine_similarity(centre_batch(predictions), centre_batch(truth), dim=0))
    return atanh(MAX_CORRELATION * correlation)
