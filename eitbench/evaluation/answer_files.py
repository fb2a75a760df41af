"""Answer files: the named arrays that `predict` writes and `score` reads."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch

from eitbench.data.measured.storage import NamedArrays
from eitbench.domain.grids import IMAGE_SIZE
from eitbench.errors import UsageError
from eitbench.evaluation.answers import (
    POINT_ANSWERS,
    Answer,
    Classes,
    Images,
    InvalidAnswer,
    Matrices,
    PointAnswer,
    Posterior,
    get_point_estimate,
)
from eitbench.io.arrays import load_arrays, validate_array_path
from eitbench.tasks.catalog import list_tasks
from eitbench.tasks.setups import build_setup
from eitbench.tasks.specs import ScoredSplit, Split, Task

SPLIT_ARRAY = "split_number"  # `split` would shadow a MATLAB function
FINGERPRINT_ARRAY = "task_fingerprint"
SPLITS: tuple[Split, ...] = get_args(Split)
MEAN_TOLERANCE = 1e-3  # relative, between `completed` and the mean of `draws`
AnswerSource = str | Path | Mapping[str, Any]


def convert_to_arrays(answers: list[Answer]) -> NamedArrays:
    """Return the point estimate of each stage of an entry, and the draws of the last stage."""
    arrays: NamedArrays = {}
    for answer in [*map(get_point_estimate, answers), answers[-1]]:
        arrays |= answer.to_arrays()
    return arrays


def encode_fingerprint(task: Task) -> NamedArrays:
    """Return the array `task_fingerprint`: ASCII codes, which every file format preserves."""
    return {FINGERPRINT_ARRAY: np.frombuffer(task.fingerprint.encode(), np.uint8)}


def encode_origin(task: Task, split: Split) -> NamedArrays:
    """Return the arrays that identify the task and the split of an answer file."""
    return encode_fingerprint(task) | {SPLIT_ARRAY: np.array(SPLITS.index(split))}


def format_split_hint(actual_split: Split) -> str:
    """Return the end of a message about answers that belong to `actual_split`."""
    return (
        ", which is never scored" if actual_split == "train" else f": pass --split {actual_split}"
    )


class AnswerFile:
    """The answers in a file or a dictionary, validated in slices to avoid a second copy in memory.

    Attributes:
        name: The path of the file, or a description of the dictionary, for messages.
        declares_split: Whether it has `split_number`, which then matches the scored split.
        declares_task: Whether it has `task_fingerprint`, which then matches the scored task.
    """

    def __init__(
        self, source: AnswerSource, task: Task, split: ScoredSplit, sample_count: int
    ) -> None:
        self.name = str(source) if isinstance(source, str | Path) else "the answers"
        self._task, self._split, self._sample_count = task, split, sample_count
        arrays = _load_answer_arrays(source, task)
        self.declares_task = FINGERPRINT_ARRAY in arrays
        self.declares_split = SPLIT_ARRAY in arrays
        if self.declares_task:
            self._check_fingerprint(arrays.pop(FINGERPRINT_ARRAY))
        if self.declares_split:
            self._check_split_number(arrays.pop(SPLIT_ARRAY))
        self._setup = build_setup(task.dataset.setup)
        arrays = {name: self._select_samples(name, array) for name, array in arrays.items()}
        self._answers = {name: self._wrap_array(name, arrays) for name in arrays}
        if posterior := self._answers.get(Posterior.name):
            assert isinstance(posterior, Posterior)
            self._answers.pop(posterior.of.name, None)  # the mean is recomputed from the draws
        if Classes.name in self._answers:  # explicit classes take precedence over segmented images
            self._answers = {Classes.name: self._answers[Classes.name]}

    def __getitem__(self, rows: range) -> list[Answer]:
        return [self._validate_rows(name, answer, rows) for name, answer in self._answers.items()]

    def _check_fingerprint(self, codes: np.ndarray) -> None:
        expected = self._task.fingerprint
        is_ascii = codes.dtype.kind in "iuf" and np.isin(codes, range(ord("0"), ord("z"))).all()
        if codes.size != len(expected) or not is_ascii:
            raise UsageError(
                f"{self.name}: `{FINGERPRINT_ARRAY}` must be {len(expected)} ASCII codes, but is "
                f"{codes.size} values of type {codes.dtype}: copy it from the file of `export`"
            )
        actual = codes.astype(np.uint8).tobytes().decode()
        if actual != expected:
            names = {task.fingerprint: task.name for task in list_tasks()}
            raise UsageError(
                f"{self.name} was made for {names.get(actual, 'another task')} (fingerprint "
                f"{actual}), not for {self._task.name} (fingerprint {expected}): "
                f"score it with the --task that made it, or predict on {self._task.name}"
            )

    def _check_split_number(self, number: np.ndarray) -> None:
        if number.size != 1 or number.item() not in range(len(SPLITS)):
            actual = number.item() if number.size == 1 else f"{number.size} values"
            raise UsageError(f"{self.name}: `{SPLIT_ARRAY}` must be 0, 1 or 2, not {actual}")
        if (split := SPLITS[int(number.item())]) != self._split:
            raise UsageError(
                f"{self.name} has answers to the {split} split{format_split_hint(split)}"
            )

    def _select_samples(self, name: str, array: np.ndarray) -> np.ndarray:
        """Add the sample axis to a single sample, and cut a whole split down to the limit."""
        is_one_matrix = name != Posterior.name and array.ndim == 2 and len(array) > 1
        if self._sample_count == 1 and is_one_matrix and array.shape[1] != self._setup.elements:
            return array[None]
        if array.ndim > 1 and len(array) == len(self._task.dataset.get_indices(self._split)):
            return array[: self._sample_count]
        return array

    def _wrap_array(self, name: str, arrays: NamedArrays) -> Answer:
        if name != Posterior.name:
            return POINT_ANSWERS[name](arrays[name])
        draws = arrays[name]
        return Posterior(draws, self._infer_draw_type(draws, arrays.get(Matrices.name)))

    def _infer_draw_type(
        self, draws: np.ndarray, completed: np.ndarray | None
    ) -> type[PointAnswer]:
        """Draws of 128×128 are DtN matrices if `completed` is their mean, and otherwise images."""
        if draws.shape[2:] != self._setup.shape or not draws.size:
            return Images
        if self._setup.shape != (IMAGE_SIZE, IMAGE_SIZE):
            return Matrices
        if completed is None or completed.shape != (len(draws), *self._setup.shape):
            return Images
        difference = np.linalg.norm(draws[0].mean(0, float) - completed[0])
        return Matrices if difference <= MEAN_TOLERANCE * np.linalg.norm(completed[0]) else Images

    def _validate_rows(self, name: str, answer: Answer, rows: range) -> Answer:
        selection = slice(rows.start, rows.stop)
        if answer.array.shape[:1] == (self._sample_count,):
            with suppress(InvalidAnswer):
                return answer[selection].validate(len(rows), self._setup)
        # Validate the whole array, so that the message has its shape and not that of the slice.
        try:
            return answer.validate(self._sample_count, self._setup)[selection]
        except InvalidAnswer as error:
            hint = self._format_size_hint(answer)
            raise UsageError(f"{self.name}: `{name}`: {error}{hint}") from None

    def _format_size_hint(self, answer: Answer) -> str:
        for split in SPLITS:
            split_size = len(self._task.dataset.get_indices(split))
            is_other_size = split != self._split and split_size != self._sample_count
            if is_other_size and answer.array.shape[:1] == (split_size,):
                return f". It has as many samples as the {split} split{format_split_hint(split)}"
        return ""


def _load_answer_arrays(source: AnswerSource, task: Task) -> NamedArrays:
    """Load the answers that `task` can score, and the arrays that identify their origin."""
    if task.scores == Classes.name:
        answer_names = [Classes.name, Images.name, Posterior.name]
    else:
        answer_names = [Images.name, Matrices.name, Posterior.name]
    origin_names = [SPLIT_ARRAY, FINGERPRINT_ARRAY]
    if isinstance(source, str | Path):
        path = validate_array_path(source)
        try:
            arrays = load_arrays(path, *answer_names, *origin_names)
        except UsageError:
            load_arrays(path, *answer_names)  # if this fails too, it names only required arrays
            raise
        return arrays if arrays.keys() & answer_names else load_arrays(path, *answer_names)
    if not isinstance(source, Mapping) or not source.keys() & answer_names:
        actual = (
            f"the keys {list(source)}" if isinstance(source, Mapping) else type(source).__name__
        )
        raise UsageError(
            f"expected a file, or a dictionary with {' or '.join(answer_names)}, but got {actual}"
        )
    return {name: _to_numpy(source[name]) for name in answer_names + origin_names if name in source}


def _to_numpy(array: Any) -> np.ndarray:
    if not isinstance(array, torch.Tensor):
        return np.asarray(array)
    # NumPy has no bfloat16. A complex tensor keeps its type, so that validation rejects it.
    return (array if array.is_complex() else array.float()).numpy(force=True)
