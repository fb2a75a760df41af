"""The Python entry point `eitbench.predict`: the predictions that a run would score."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import torch
from torch import Tensor

from eitbench.data.measured.storage import NamedArrays, load_measured_part
from eitbench.data.samples import Samples, make_samples
from eitbench.data.shards import concatenate_shards, split_into_shards
from eitbench.errors import MethodFailed, UsageError, format_traceback
from eitbench.evaluation.answer_files import convert_to_arrays, encode_origin
from eitbench.evaluation.answers import Answer
from eitbench.io.arrays import MAX_ARRAY_BYTES, save_arrays, validate_array_path
from eitbench.io.files import check_output_path, create_writable_directory, resolve_workspace
from eitbench.loading.entries import EntryLike, Overrides, read_method_sources, resolve_entry
from eitbench.models.blinding import BlindedBatch, get_shuffle_permutation
from eitbench.models.loader import is_model_file, load_model
from eitbench.models.model import Model, Pipeline
from eitbench.runner.fitting import fit_entry
from eitbench.runner.planning.planner import TEST_SHARD_SIZE
from eitbench.runner.planning.result_templates import Scope
from eitbench.runner.request import check_seeds
from eitbench.tasks.catalog import TaskLike, load_task
from eitbench.tasks.specs import Split, Task


def predict(
    task: TaskLike,
    method: EntryLike | Model | Pipeline,
    split: Split = "test",
    *,
    preset: str = "quick",
    seed: int = 0,
    settings: Overrides | None = None,
    fit_on: TaskLike | None = None,
    limit: int | None = None,
    out: str | Path | None = None,
    workspace: str | Path | None = None,
    quiet: bool = False,
) -> Tensor:
    """Predict the samples of a split, with the masks, noise and seeds that `run` scores.

    For an entry, the fit behind the workspace's result is used, and its date is printed. Without
    such a result, the entry is fitted as by `fit`.

    Args:
        task: A task, its name or its TOML file.
        method: An entry as `fit` takes it, a fitted model, or the file of a saved model.
        split: "train", "validation" or "test".
        preset: The entry's preset: "quick", "standard" or "paper".
        seed: The seed of the fit and of the predictions.
        settings: Overrides of the entry's settings, keyed "method.setting".
        fit_on: A task with the same setup, on which the entry is fitted instead.
        limit: Predict only this many samples, from the first on.
        out: A .npz or .mat file that receives the arrays which `score` reads.
        workspace: The directory of results and cache. By default $EITBENCH_WORKSPACE, or .eitbench.
        quiet: Print no progress, and not the date of the fit.

    Returns:
        The predictions in the split's order, with the shapes of `Model.predict`.

    Raises:
        UsageError: If an argument is invalid, the model is of another setup, or `out` is an input.
        MethodFailed: If the method raises an exception or returns an invalid prediction.

    Example:
        >>> import eitbench
        >>> eitbench.predict("disks-full", "background", limit=2, quiet=True).shape
        torch.Size([2, 128, 128])
    """
    task, workspace = load_task(task), resolve_workspace(workspace)
    training_task = load_task(fit_on) if fit_on else None
    indices = task.dataset.get_indices(split, limit)
    check_seeds([seed])
    if out is not None:
        out = validate_array_path(out)
        task_files = [*task.input_files, *(training_task.input_files if training_task else ())]
        check_output_path(out, [*task_files, *_list_method_files(method), workspace / "data"])
        create_writable_directory(out.parent)
    if isinstance(method, str | Path) and is_model_file(method):
        method = load_model(method)
    if not isinstance(method, Model | Pipeline):
        entry = resolve_entry(method, preset, settings)
        scope = Scope("validation" if split == "validation" else "test", fit_on=training_task)
        method = fit_entry(task, entry, seed, scope, workspace, quiet=quiet, from_result=True)
    elif settings or fit_on:
        raise UsageError("a model is fitted already, so it takes neither `settings` nor `fit_on`")

    shards = _generate_shards(task, split, indices, workspace)
    shard_answers = (_predict_shard(method, task, samples, seed) for samples in shards)
    if out is None:
        parts = (answers[-1].to_arrays() for answers in shard_answers)
        (array,) = concatenate_shards(_check_consistent_shapes(parts), len(indices)).values()
        return torch.from_numpy(array)
    first_answers = next(shard_answers)
    _check_file_size(convert_to_arrays(first_answers), len(indices))
    parts = (convert_to_arrays(answers) for answers in chain([first_answers], shard_answers))
    arrays = concatenate_shards(_check_consistent_shapes(parts), len(indices))
    save_arrays(out, arrays | encode_origin(task, split))
    return torch.from_numpy(arrays[first_answers[-1].name])


def _list_method_files(method: EntryLike | Model | Pipeline) -> list[Path]:
    if isinstance(method, Model | Pipeline):
        return [path for stage in method.stages for path in stage.method.source.paths]
    if isinstance(method, str | Path) and is_model_file(method):
        return [Path(method)]
    return [path for source in read_method_sources(method) for path in source.paths]


def _generate_shards(
    task: Task, split: Split, indices: range, workspace: Path
) -> Iterator[Samples]:
    task.dataset.setup.build_domain(workspace)
    measured_part = load_measured_part(task.dataset.measured, workspace)
    for shard in split_into_shards(indices, TEST_SHARD_SIZE):
        yield make_samples(task.dataset, split, shard, measured_part)


def _predict_shard(
    model: Model | Pipeline, task: Task, samples: Samples, seed: int
) -> list[Answer]:
    """Return the predictions of each stage, in the order of `samples`."""
    stages = model.stages if task.mask.hides else model.stages[-1:]
    blinded, answers = BlindedBatch.from_samples(task, samples), list[Answer]()
    for stage in stages:
        observed = blinded.to_observations(0 if stage.instance.deterministic else seed)
        stage.check_setup(observed)
        try:
            answers.append(
                stage.answer_behind(answers[0], observed) if answers else stage.answer(observed)
            )
        except Exception as error:
            raise MethodFailed(format_traceback(error)) from None
    unshuffle = get_shuffle_permutation(task, samples.indices).argsort()
    return [answer[unshuffle] for answer in answers]


def _check_consistent_shapes(parts: Iterable[NamedArrays]) -> Iterator[NamedArrays]:
    """Yield `parts`, raising MethodFailed if their array names or sample shapes differ."""
    expected_shapes = None
    for part in parts:
        shapes = {name: array.shape[1:] for name, array in part.items()}
        expected_shapes = expected_shapes or shapes
        if shapes != expected_shapes:
            raise MethodFailed(
                f"expected the same kind of answer for every batch, but got {expected_shapes} "
                f"and then {shapes}"
            )
        yield part


def _check_file_size(first_part: NamedArrays, sample_count: int) -> None:
    size = sample_count * sum(array[0].nbytes for array in first_part.values())
    if size > MAX_ARRAY_BYTES:
        raise UsageError(
            f"these answers would take {size / 1e9:.1f} GB, and a file's limit is "
            f"{MAX_ARRAY_BYTES / 1e9:g} GB: ask for fewer samples or draws"
        )
