"""`export` and `score`: exchange data and answers with methods that run outside eitbench."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import torch

from eitbench.data.measured.storage import MeasuredPart, load_measured_part
from eitbench.data.samples import make_samples
from eitbench.data.shards import concatenate_shards, get_shard_size, split_into_shards
from eitbench.data.streaming import get_sample_arrays
from eitbench.data.user_data.functions import attach_function_caches
from eitbench.errors import UsageError
from eitbench.evaluation.answer_files import (
    AnswerFile,
    AnswerSource,
    encode_fingerprint,
    format_split_hint,
)
from eitbench.evaluation.export_size import check_export_size, check_minimum_export_size
from eitbench.evaluation.scores import score_answers
from eitbench.evaluation.split_mismatch import matches_other_split
from eitbench.io.arrays import is_matlab_path, save_arrays, validate_array_path
from eitbench.io.files import check_output_path, create_writable_directory, resolve_workspace
from eitbench.results.schema import Result, summarise_scores
from eitbench.runtime.devices import resolve_device
from eitbench.tasks.catalog import TaskLike, load_task
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import ScoredSplit, Split, Task

SCORING_CHUNK_SIZE = 25  # samples, which fit in the CPU cache
SPLIT_TEST_SAMPLE_COUNT = 50  # samples used to infer the split of a file without `split_number`


def export(
    task: TaskLike,
    split: Split,
    out: str | Path,
    limit: int | None = None,
    workspace: str | Path | None = None,
    *,
    device: str | torch.device = "cpu",
) -> None:
    """Write the mesh, phantoms and measurements of a split to a .npz or .mat file.

    The arrays are listed in docs/formats.md. One is `task_fingerprint`: copy it into a file of
    answers, so that `score` can reject that file for any other task.

    Args:
        task: A task, its name, or the path of its TOML file.
        split: "train", "validation" or "test".
        out: The path of the file, ending in .npz or .mat.
        limit: The number of samples to write, from the first. None writes the whole split.
        workspace: The directory that has the measured data. The default is `$EITBENCH_WORKSPACE`,
            or `.eitbench`.
        device: The torch device on which the forward problems are solved, such as "cuda". The
            samples are the same on every device, up to rounding.

    Raises:
        UsageError: If an argument is invalid, `out` is one of the task's own files, or the arrays
            exceed the available memory or the size limit of a .mat file.

    Example:
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     eitbench.export("disks-full", "test", f"{directory}/test.npz", limit=2)
        ...     with np.load(f"{directory}/test.npz") as arrays:
        ...         arrays["observed"].shape
        (2, 128, 128)
    """
    task, out, workspace = load_task(task), validate_array_path(out), resolve_workspace(workspace)
    indices, device = task.dataset.get_indices(split, limit), resolve_device(device)
    check_output_path(out, [*task.input_files, workspace / "data"])
    check_minimum_export_size(task, split, out, limit)
    task = attach_function_caches(task)
    task.dataset.setup.build_domain(workspace)  # caches a generated mesh in the workspace
    measured_part = load_measured_part(task.dataset.measured, workspace)
    make_shard = partial(
        make_samples, task.dataset, split, measured_part=measured_part, device=device
    )
    first_sample = make_shard(indices[:1])
    sample_bytes = [array.nbytes for array in get_sample_arrays(task, first_sample).values()]
    check_export_size(out, len(indices), sample_bytes)
    create_writable_directory(out.parent)

    mesh = build_setup(task.dataset.setup).mesh
    index_base = 1 if is_matlab_path(out) else 0
    shared_arrays = {
        "nodes": mesh.nodes,
        "triangles": mesh.triangles + index_base,
        "boundary": mesh.boundary + index_base,
        "background": first_sample.reference,
        **encode_fingerprint(task),
    }
    shards = split_into_shards(indices, get_shard_size(task.dataset, device))
    sample_arrays = concatenate_shards(
        (get_sample_arrays(task, make_shard(rows)) for rows in shards), len(indices)
    )
    save_arrays(out, shared_arrays | sample_arrays)


def score(
    task: TaskLike,
    file: str | Path | Mapping[str, Any],
    limit: int | None = None,
    workspace: str | Path | None = None,
    *,
    split: ScoredSplit = "test",
) -> Result:
    """Score answers that were predicted outside eitbench, or by `predict`.

    Args:
        task: A task, its name, or the path of its TOML file.
        file: A .npz or .mat file, or a dictionary of arrays, with the samples in the split's
            order: `image` (n, 128, 128) or (n, elements), `completed` (n, receivers, sources),
            `classes` (n, 256, 256) or `draws` (n, draws, …). Its `task_fingerprint` and
            `split_number` are optional, and must match `task` and `split` if present.
        limit: The number of samples to score, from the first. None scores the whole split.
        workspace: The directory that has the measured data. The default is `$EITBENCH_WORKSPACE`,
            or `.eitbench`.
        split: "test" or "validation".

    Returns:
        The scores, as a result of the entry "external". It is not saved.

    Raises:
        UsageError: If the answers have an invalid shape or values, or belong to another task or
            split.

    Example:
        >>> result = eitbench.score("disks-full", {"image": np.ones((2, 128, 128))}, limit=2)
        >>> len(result.samples["re"])
        2
    """
    result, _ = score_answer_file(load_task(task), file, split, limit, resolve_workspace(workspace))
    return result


def score_answer_file(
    task: Task, file: AnswerSource, split: ScoredSplit, limit: int | None, workspace: Path
) -> tuple[Result, bool]:
    """Return the result of `score`, and whether `file` has the fingerprint of its task."""
    task, indices = attach_function_caches(task), task.dataset.get_scored_indices(split, limit)
    task.dataset.setup.build_domain(workspace)  # caches a generated mesh in the workspace
    answers = AnswerFile(file, task, split, len(indices))
    measured_part = load_measured_part(task.dataset.measured, workspace)
    if not answers.declares_split:
        _check_inferred_split(answers, task, split, len(indices), measured_part)
    scores: dict[str, list[float]] = defaultdict(list)
    for rows in split_into_shards(indices, SCORING_CHUNK_SIZE):
        samples = make_samples(task.dataset, split, rows, measured_part)
        for name, values in score_answers(task, samples, answers[rows]).metrics.items():
            scores[name] += values
    if not scores:
        raise UsageError(
            f"{answers.name}: {task.name} scores images, but the answers are matrices: "
            "reconstruct images from them, and pass those as `image`"
        )
    result = Result.from_task(task, limit, split, entry="external", **summarise_scores(scores))
    return result, answers.declares_task


def _check_inferred_split(
    answers: AnswerFile,
    task: Task,
    split: ScoredSplit,
    sample_count: int,
    measured_part: MeasuredPart | None,
) -> None:
    other_split: ScoredSplit = "validation" if split == "test" else "test"
    rows = task.dataset.get_indices(other_split, min(sample_count, SPLIT_TEST_SAMPLE_COUNT))
    if len(rows) < 2:  # a correlation over the samples is undefined
        return
    expected_samples = make_samples(task.dataset, split, rows, measured_part)
    other_samples = make_samples(task.dataset, other_split, rows, measured_part)
    if matches_other_split(task, answers[rows], expected_samples, other_samples):
        raise UsageError(
            f"{answers.name} correlates with the samples of the {other_split} split, "
            f"not with those of the {split} split{format_split_hint(other_split)}"
        )
