"""Creates result templates, which have all fields that are known before any step runs."""

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from pydantic import ValidationError

from eitbench.data.overlap import count_shared_phantoms
from eitbench.errors import UsageError, make_validation_error
from eitbench.loading.entries import ConfiguredMethod, Entry
from eitbench.loading.source import Source
from eitbench.results.schema import FittedOn, MethodRecord, Result
from eitbench.results.store import encode_result
from eitbench.results.truncation import truncate_reason, truncate_text
from eitbench.tasks.specs import ScoredSplit, Task


@dataclass(frozen=True)
class Scope:
    """The options that apply to all results of one request."""

    split: ScoredSplit = "test"
    limit: int | None = None
    fit_on: Task | None = None  # by default each task itself

    def get_training_task(self, task: Task) -> Task:
        """Return the task on which methods are fitted before they are scored on `task`."""
        if self.fit_on is None or self.fit_on.fingerprint == task.fingerprint:
            return task
        _check_transfer(self.fit_on, task, self.split)
        return self.fit_on


def make_result_template(
    task: Task, entry: Entry, seed: int, scope: Scope, reason: str | None = None, **fields: Any
) -> Result:
    """Return a result without scores. What no result file can hold is rejected before the work."""
    fit_on = None
    if (training_task := scope.get_training_task(task)) is not task:
        fit_on = FittedOn(task=training_task.name, fingerprint=training_task.fingerprint)
    try:
        if entry.error:
            methods = [_make_source_record(source) for source in entry.sources]
        else:
            methods = [_make_method_record(method) for method in entry.methods]
        result = Result.from_task(
            task,
            scope.limit,
            scope.split,
            entry=entry.name,
            preset=entry.preset,
            seed=None if entry.deterministic else seed,
            custom=bool(fit_on) or any(method.custom for method in entry.methods),
            fit_on=fit_on,
            methods=tuple(methods),
            reason=reason and truncate_reason(reason),
            **fields,
        )
    except ValidationError as error:
        raise make_validation_error(entry.name, error) from None
    encode_result(result)
    return result


@lru_cache(maxsize=64)
def _check_transfer(training_task: Task, task: Task, split: ScoredSplit) -> None:
    """Raise a UsageError unless a fit on `training_task` can be scored on `split` of `task`."""
    training, scored = training_task.dataset, task.dataset
    if training.setup != scored.setup:
        raise UsageError(
            f"a model fitted on {training_task.name} cannot be used on {task.name}, "
            "which has another setup: the mesh and the electrodes must be the same"
        )
    if shared_count := count_shared_phantoms(training, scored, split):
        raise UsageError(
            f"a model fitted on {training_task.name} cannot be scored on {task.name}: "
            f"{shared_count} of the {split} phantoms of {task.name} are among the training or "
            f"validation phantoms of {training_task.name}. Give the tasks disjoint phantoms, or "
            "the same `test` and `validation` sizes if they share a phantom file"
        )


def _make_source_record(source: Source) -> MethodRecord:
    listing = source.listing
    record = MethodRecord(
        name=listing.name,
        summary=truncate_text(listing.summary),
        hash=source.hash,
        version=listing.version,
        settings={},
    )
    # A record without `files` identifies an unmodified built-in method.
    if source.is_built_in:
        return record
    if source.pickle_hash:
        return record.replace_fields(files={})
    return record.replace_fields(
        path=None if listing.module else truncate_text((listing.directory or listing.file).name),
        files=source.listed_files,
    )


def _make_method_record(method: ConfiguredMethod) -> MethodRecord:
    caveats = method.cls.caveats
    return _make_source_record(method.source).replace_fields(
        caveats=tuple(truncate_text(caveats[name]) for name in method.variants if name in caveats),
        settings=method.settings,
        overridden=method.overridden or None,
    )
