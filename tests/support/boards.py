"""Synthetic results, for testing and timing tables and the site. None is ever published."""

import numpy as np

import eitbench
from eitbench.results import previews
from eitbench.results.schema import (
    STANDARD_CALIBRATION_SECONDS,
    About,
    Cost,
    MethodRecord,
    Result,
    summarise_scores,
)
from eitbench.results.store import save_result

#: User text that is markup in a spreadsheet, in HTML and in LaTeX unless it is escaped.
MARKUP_TEXT = "=1+1 <script>document.title='owned'</script> & \\input{x}"
HEADLINE_TASK = "disks-submatrix-1pct"
FILLER_ROW_COUNT = 42  # additional rows with previews that the site's tests give that task
#: The part of each sample's error that all entries share, which makes paired tests matter.
SAMPLE_DIFFICULTY = np.random.default_rng(0).uniform(0, 0.3, 400)


def make_method(name, **fields):
    """Return the `methods` of a result of one method."""
    return (MethodRecord(name=name, **{"hash": "0", "settings": {}} | fields),)


def make_result(directory, entry, error, task="disks-full", jitter=0.01, layers=None, **fields):
    """Save and return a synthetic result.

    Args:
        directory: The directory of results.
        entry: The entry's name, which also seeds the per-sample noise.
        error: The mean of the per-sample errors.
        task: A task, or its name.
        jitter: The standard deviation of the per-sample noise.
        layers: The preview layers, which are the same for every sample.
        **fields: Other fields of the result. With a `status`, it has no scores.
    """
    task = eitbench.load_task(task)
    sample_count = fields.get("limit") or len(task.dataset.get_indices(fields.get("split", "test")))
    noise = np.random.default_rng(list(entry.encode())).normal(0, jitter, sample_count)
    deviations = SAMPLE_DIFFICULTY[:sample_count] + noise
    errors = np.abs(error + deviations - deviations.mean())
    defaults = {
        "about": About(authors="A test"),
        "cost": Cost(cpu_seconds=1 / error, calibration_seconds=STANDARD_CALIBRATION_SECONDS),
        "methods": make_method(entry.partition(":")[0]),
    }
    samples = dict.fromkeys(["re", "mae", "crps", "weighted_l2"], errors)
    samples["ssim"] = np.exp(-errors)
    if layers and "spread" in layers:
        samples |= {"crps": errors / 2, "spread_ratio": [[(4 * error) ** 2, 1]] * sample_count}
    if task.scores == "classes":
        samples = {"ktc_score": 1 - errors}
    scores, png = {} if "status" in fields else summarise_scores(samples), None
    if layers:
        fixed, worst = previews.select_preview_samples(task, samples)
        layers_by_index = dict.fromkeys(fixed + worst, layers)
        scores["previews"], png = previews.encode_previews(task, layers_by_index, fixed, worst)
    result = Result.from_task(task, entry=entry, **defaults | scores | fields)
    save_result(directory, result, png)
    return result
