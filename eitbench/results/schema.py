"""The schema of result files, format 1. Parsing one executes no code and unpickles nothing."""

import json
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, Field, JsonValue, PrivateAttr, model_validator

from eitbench.io.files import compute_digest
from eitbench.metrics.registry import METRICS, list_metrics
from eitbench.tasks.base import Name, Spec
from eitbench.tasks.catalog import load_task
from eitbench.tasks.specs import ScoredSplit, Task

MAX_TEXT_LENGTH = 2000  # characters
MAX_SCORE = 1e100
SAMPLE_DIGITS = 5  # significant digits of a stored per-sample value
ROUNDING_TOLERANCE = 1e-4  # the relative change of a mean that rounding to those digits can cause
SHORT_HASH_LENGTH = 8  # hexadecimal digits of a hash in a file name or a task name
DRAW_LAYERS = "draw1", "draw2", "draw3"  # of a posterior, whose layer `image` is its mean
IMAGE_LAYERS = {"truth", "image", "spread", *DRAW_LAYERS}
MATRIX_LAYERS = {"mask", "clean", "completed"}
#: The duration of the CPU calibration on the standard core, an AMD EPYC of the Zen 5 generation.
STANDARD_CALIBRATION_SECONDS = 0.0034
#: Settings that select how a training step is executed, not what it computes.
EXECUTION_SETTINGS = frozenset({"cuda_graph", "compile"})

_METHOD_PATTERN = r"[a-z0-9][a-z0-9_-]*(:[a-z0-9_-]+)*"
Text = Annotated[str, Field(max_length=MAX_TEXT_LENGTH)]
Url = Annotated[str, Field(pattern=r"^(https?://[^\s\"'<>]+)?$", max_length=500)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]
NonNegative = Annotated[float, Field(ge=0, le=1e12)]
Score = Annotated[float, Field(ge=-MAX_SCORE, le=MAX_SCORE)]


class Cost(Spec):
    """The resources that the fit and the predictions of one result used.

    Attributes:
        fit_seconds: The wall-clock time of the fit.
        predict_seconds: The wall-clock time of all predictions.
        cpu_seconds: The CPU time of both, which does not grow on a busy machine.
        calibration_seconds: The duration of a fixed workload on the cores that ran the steps,
            averaged with the steps' work as weights.
        peak_memory_mb: The largest increase of memory in one step, including its inputs.
        forward_solves: The number of forward problems that the methods solved.
        parameters: The number of fitted parameters.
    """

    fit_seconds: NonNegative = 0
    predict_seconds: NonNegative = 0
    cpu_seconds: NonNegative = 0
    calibration_seconds: float | None = Field(None, ge=1e-6, le=1e3)
    peak_memory_mb: NonNegative = 0
    forward_solves: int = Field(0, ge=0)
    parameters: int = Field(0, ge=0)


class MethodRecord(Spec):
    """The code and the settings of one method of an entry.

    Attributes:
        name: The name of the method, without variants.
        summary: The first line of its docstring.
        caveats: The caveats of the variants that were run.
        hash: A hash of its source files.
        version: Its declared version. None if an older file was made by unreleased or user code.
        settings: The values of all its settings.
        overridden: The names of the settings that differ from those of its preset and variants.
        path: For user code, the name of its file or directory.
        files: For user code, the SHA-256 of each source file, by relative path. None for an
            unmodified built-in method.
        curves: The (step, value) points of each training curve, by name.
    """

    name: Name
    summary: Text = ""
    caveats: tuple[Text, ...] = ()
    hash: Text
    version: int | None = Field(None, ge=1)
    settings: dict[str, JsonValue]
    overridden: tuple[Text, ...] | None = None
    path: Text | None = None
    files: dict[Text, Sha256] | None = None
    curves: dict[Text, list[tuple[int, Score]]] = {}

    @model_validator(mode="after")
    def _check_overridden(self) -> Self:
        if missing := set(self.overridden or ()) - self.settings.keys():
            raise ValueError(f"`overridden` has {sorted(missing)}, which `settings` lacks")
        return self

    @property
    def code_identity(self) -> int | str:
        """The `version` of a built-in method, or the source `hash` of any other code."""
        return self.version if self.version is not None and self.files is None else self.hash

    @property
    def numerical_settings(self) -> dict[str, JsonValue]:
        """The `settings` that determine the predictions: all but the `EXECUTION_SETTINGS`."""
        return {
            name: value for name, value in self.settings.items() if name not in EXECUTION_SETTINGS
        }


class FittedOn(Spec):
    """The name and the fingerprint of the training task, where that is not the scored task."""

    task: Name
    fingerprint: Name


class Provenance(Spec):
    """When, with which software and on which hardware a result was produced.

    Attributes:
        created: The time of its completion.
        commit: The git commit of eitbench, if known.
        versions: The versions of Python and of the libraries, by name.
        hardware: The processors that ran its steps.
        gpu: Whether a step ran on a GPU.
    """

    created: AwareDatetime = Field(default_factory=lambda: datetime.now(UTC))
    commit: Text | None = None
    versions: dict[Text, Text] = {}
    hardware: tuple[Text, ...] = ()
    gpu: bool = False


class About(Spec):
    """The description of a submission, from the options of `eitbench submit`.

    Attributes:
        authors: The names of the authors.
        description: Free text.
        paper: The URL of the paper.
        code: The URL of the code.
        revision: The commit or version of that code.
        no_code: True if the authors state that the code is unavailable.
        licence: The licence of the code.
        extra_data: Any training data besides the task's own.
    """

    authors: Text = Field(min_length=1)
    description: Text = ""
    paper: Url = ""
    code: Url = ""
    revision: Text | None = None
    no_code: bool | None = None
    licence: Text = ""
    extra_data: Text = ""


class Previews(Spec):
    """The layout of the PNG beside a result file: a row for each layer, a column for each sample.

    Attributes:
        fixed: The indices of the samples that every result of the task shows.
        worst: The indices of this result's samples with the largest errors.
        layers: For each layer, the values that the darkest and the lightest grey level encode.
        side: The side length of one tile, in pixels.
    """

    fixed: tuple[int, ...] = Field(max_length=8)
    worst: tuple[int, ...] = Field(max_length=8)
    layers: dict[str, tuple[Score, Score]]
    side: Literal[64, 128] = 128

    @model_validator(mode="after")
    def _check_layout(self) -> Self:
        image_layers = self.layers.keys() & IMAGE_LAYERS
        other_layers = self.layers.keys() - IMAGE_LAYERS
        lacks_image = image_layers and "image" not in image_layers
        if not self.layers or lacks_image or other_layers not in (set(), MATRIX_LAYERS):
            raise ValueError(
                f"`layers` must have `image`, or all of {sorted(MATRIX_LAYERS)}, or both, "
                f"but has {list(self.layers)}"
            )
        if 0 not in self.fixed:
            raise ValueError(f"`fixed` must include sample 0, but is {list(self.fixed)}")
        return self


class Result(Spec):
    """The scores of one entry on one task, for one preset and seed.

    Attributes:
        format: The version of the file format.
        task: The name of the task.
        fingerprint: The hash of the task's definition.
        entry: The name of the method with its variants, or "COMPLETER+RECONSTRUCTOR".
        preset: The preset, or None if the entry has no presets.
        seed: The seed, or None if the entry is deterministic.
        status: "ok", "failed" or "unsupported".
        reason: The traceback of a failure, or why the entry does not support the task.
        split: The split that was scored.
        custom: Whether the settings, the code or the training data differ from the entry's own.
        fit_on: The task on which the entry was fitted, if that is not `task`.
        limit: The number of samples scored, if that is fewer than the split has.
        metrics: The mean of each metric over the samples, by name. Empty unless the status is "ok".
        cost: The time, memory, forward solves and parameters used.
        methods: The version, source hash, settings and training curves of each method.
        about: For a submission, its authors, code and licence.
        command: For a submission, the command that reproduces it.
        provenance: The time, software and hardware of the run.
        key: A hash of all inputs that determined the result.
        definition: The definition of the task, if that is not a published task.
        previews: The layout of the PNG file beside the result file.
        samples: The per-sample values of each metric, to five significant digits.

    Example:
        >>> results = eitbench.load_results(published=True, task="disks-full")
        >>> (result,) = [result for result in results if result.entry == "mean"]
        >>> result.stem, result.ranking_metric, len(result.samples["re"])
        ('mean', 're', 400)
    """

    format: Literal[1] = 1
    task: Name
    fingerprint: Name
    entry: str = Field(pattern=f"^{_METHOD_PATTERN}(\\+{_METHOD_PATTERN})?$", max_length=160)
    preset: Literal["quick", "standard", "paper"] | None = None
    seed: int | None = Field(None, ge=0)
    status: Literal["ok", "failed", "unsupported"] = "ok"
    reason: str | None = None
    split: ScoredSplit = "test"
    custom: bool = False
    fit_on: FittedOn | None = None
    limit: int | None = Field(None, ge=1)
    metrics: dict[Name, Score] = {}
    cost: Cost | None = None
    methods: tuple[MethodRecord, ...] = ()
    about: About | None = None
    command: Text | None = None
    provenance: Provenance = Field(default_factory=Provenance)
    key: Text = ""
    definition: Task | None = None
    previews: Previews | None = None
    samples: dict[Name, list[Score]] = {}

    _cached: bool = PrivateAttr(False)
    _path: Path | None = PrivateAttr(None)
    # The "method.setting" keys that were passed to `run`.
    _requested_settings: frozenset[str] = PrivateAttr(frozenset())

    @classmethod
    def from_task(
        cls, task: Task, limit: int | None = None, split: ScoredSplit = "test", **fields: Any
    ) -> Self:
        """Create a result with the name, fingerprint and definition of a task.

        Args:
            task: The task that was scored.
            limit: The number of samples requested. It is dropped if it covers the whole split.
            split: The split that was scored.
            **fields: The other fields of the result.

        Returns:
            The validated result.

        Raises:
            ValueError: If a field is invalid.
        """
        return cls(
            task=task.name,
            fingerprint=task.fingerprint,
            definition=task if task.custom else None,
            split=split,
            limit=limit if limit and limit < len(task.dataset.get_indices(split)) else None,
            **fields,
        )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if (self.status == "ok") != bool(self.metrics):
            raise ValueError(
                f"a result has metrics if and only if its status is ok, but the status is "
                f"{self.status} and there are {len(self.metrics)} metrics"
            )
        if self.fit_on and not self.custom:
            raise ValueError("a result with `fit_on` must be `custom`")
        if unmatched := self.metrics.keys() ^ self.samples.keys():
            raise ValueError(f"only one of `metrics` and `samples` has {sorted(unmatched)}")
        for name, values in self.samples.items():
            _check_metric_values(name, self.metrics[name], values)
        return self

    @property
    def cached(self) -> bool:
        """Whether it was read from an existing file instead of being computed by this call."""
        return self._cached

    @property
    def path(self) -> Path | None:
        """The file that it was read from or written to."""
        return self._path

    @property
    def ranked(self) -> bool:
        """Whether it is a successful, standard run on the whole test split of a published task."""
        is_standard = self.split == "test" and not (self.custom or self.limit or self.definition)
        return self.status == "ok" and is_standard

    @property
    def settings(self) -> dict[str, JsonValue]:
        """The overridden settings, keyed "method.setting".

        A result returned by `run` also has the settings that the call set to their default value.
        """
        return {
            key: value
            for key, value, is_overridden in self._iterate_settings()
            if is_overridden or key in self._requested_settings
        }

    @property
    def changes(self) -> list[str]:
        """The overridden settings, each as the "method.setting=value" that `--set` takes."""
        return [
            format_override(key, value)
            for key, value, is_overridden in self._iterate_settings()
            if is_overridden
        ]

    @property
    def defaults(self) -> list[str]:
        """The `settings` that were set to their default value, in the format of `changes`.

        They distinguish this result from the others of a sweep.
        """
        overrides = [format_override(key, value) for key, value in self.settings.items()]
        return [override for override in overrides if override not in self.changes]

    def _iterate_settings(self) -> Iterator[tuple[str, JsonValue, bool]]:
        for method in self.methods:
            for name, value in method.settings.items():
                yield f"{method.name}.{name}", value, name in (method.overridden or ())

    @property
    def departures(self) -> list[str]:
        """A short label for each difference from the standard run of its entry on its task."""
        labels = self.changes
        if self.fit_on:
            labels.append(f"fitted on {self.fit_on.task}")
        if self.custom and not labels:  # other code under a built-in name, or an older file
            labels.append("custom")
        if self.split != "test":
            labels.append(self.split)
        if self.limit:
            labels.append(f"partial: first {self.limit}")
        return labels

    @property
    def ranking_metric(self) -> str:
        """The name of the metric that ranks it: the task's, or a matrix metric for a completer."""
        return select_ranking_metric(self.load_task(), self.metrics)

    @property
    def answer(self) -> str:
        """The type of answer that its ranking metric scores: "image", "classes" or "completed"."""
        return METRICS[self.ranking_metric].answer

    @property
    def completes_only(self) -> bool:
        """Whether the entry is a completer without a reconstructor."""
        return self.answer == "completed"

    @property
    def error(self) -> float:
        """The ranking metric, signed so that lower is better. Infinite if there are no metrics."""
        if not self.metrics:
            return math.inf
        return METRICS[self.ranking_metric].sign * self.metrics[self.ranking_metric]

    @property
    def scaled_seconds(self) -> float | None:
        """The CPU time of its fit and predictions on the standard core, in seconds.

        It is `cpu_seconds` × 0.0034 s / `calibration_seconds`, which is comparable across
        processors. It is None without a calibration, or if a step ran on a GPU.
        """
        if self.cost is None or self.cost.calibration_seconds is None or self.provenance.gpu:
            return None
        return self.cost.cpu_seconds * STANDARD_CALIBRATION_SECONDS / self.cost.calibration_seconds

    @property
    def cause(self) -> str:
        """The last line of `reason`: for a failure, the exception's type and message."""
        return (self.reason or "").strip().rpartition("\n")[2]

    @property
    def stem(self) -> str:
        """The name of its file, without a suffix. A later result with the same stem replaces it."""
        parts = [self.entry.replace(":", "@")]
        if self.preset:
            parts.append(self.preset)
        if self.seed is not None:
            parts.append(f"seed{self.seed}")
        if self.split != "test":
            parts.append(self.split)
        if self.limit:
            parts.append(f"first{self.limit}")
        if self.custom or self.definition:
            identity = [self.fingerprint, [method.settings for method in self.methods]]
            if self.fit_on:
                identity.append(self.fit_on.fingerprint)
            parts.append(f"custom-{compute_digest(*identity)[:SHORT_HASH_LENGTH]}")
        return ".".join(parts)

    def load_task(self) -> Task:
        """Load the task that was scored.

        Returns:
            The stored `definition`, or the published task named `task`.
        """
        return self.definition or load_task(self.task)

    def row(self) -> dict[str, Any]:
        """Summarise the result as `--json` prints it.

        Returns:
            The JSON values `task`, `entry`, `preset`, `seed`, `split`, `settings`, `status`,
            `metrics`, `cost`, `cached`, `custom` and `partial`, and `fit_on` and `reason` if set.
        """
        names = "task", "entry", "preset", "seed", "split", "settings", "status", "metrics"
        return {name: getattr(self, name) for name in names} | {
            "cost": self.cost.model_dump() if self.cost else {},
            "cached": self.cached,
            "custom": bool(self.custom or self.definition),
            "partial": bool(self.limit),
            **({"fit_on": self.fit_on.task} if self.fit_on else {}),
            **({"reason": self.reason} if self.reason else {}),
        }


def _check_metric_values(name: str, mean: float, values: list[float]) -> None:
    if name not in METRICS or METRICS[name].formula is None:
        raise ValueError(f"{name} is not a metric")
    tolerance = ROUNDING_TOLERANCE * max(map(abs, values), default=0)
    if not values or abs(fmean(values) - mean) > tolerance:
        raise ValueError(f"{name} is not the mean of its samples")
    low, high = METRICS[name].range
    if not low <= min(values) <= max(values) <= high:
        raise ValueError(
            f"{name} must be in [{low}, {high}], but has values in [{min(values)}, {max(values)}]"
        )


def format_override(key: str, value: JsonValue) -> str:
    """Return the argument of `--set` that gives the setting `key` this `value`."""
    return f"{key}={value if isinstance(value, str) else json.dumps(value)}"


def select_ranking_metric(task: Task, metric_names: Collection[str]) -> str:
    """Return the task's metric or, if all `metric_names` score matrices, the first of those."""
    matrix_metrics = [
        metric.name for metric in list_metrics("completed") if metric.name in metric_names
    ]
    has_only_matrix_metrics = metric_names and len(matrix_metrics) == len(metric_names)
    return matrix_metrics[0] if has_only_matrix_metrics else task.metric


def summarise_scores(rows_by_metric: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the output of each metric's formula to the fields `metrics` and `samples`."""
    metrics, samples = {}, {}
    for name, rows in rows_by_metric.items():
        pool_rows = METRICS[name].pool_rows
        values = pool_rows(rows) if pool_rows else rows
        metrics[name] = fmean(values)
        samples[name] = [float(f"{value:.{SAMPLE_DIGITS}g}") for value in values]
    return {"metrics": metrics, "samples": samples}


def disambiguate_task_names(results: list[Result]) -> list[Result]:
    """Append the fingerprint to each task name that occurs with several definitions."""
    tasks = {(result.task, result.fingerprint) for result in results}
    definition_counts = Counter(name for name, _ in tasks)

    def rename_task(result: Result) -> Result:
        if result.definition is None or definition_counts[result.task] == 1:
            return result
        name = f"{result.task}-{result.fingerprint[:SHORT_HASH_LENGTH]}"
        definition = result.definition.model_copy(update={"name": name})
        return result.model_copy(update={"task": name, "definition": definition})

    return [rename_task(result) for result in results]
