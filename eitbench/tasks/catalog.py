"""Loads tasks and suites by name or from a user's TOML file."""

import re
import tomllib
from collections.abc import Iterator
from decimal import Decimal
from functools import cache
from itertools import chain, product
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from eitbench.errors import UsageError, make_unknown_name_error, make_validation_error
from eitbench.io.files import BUNDLED_DIRECTORY, read_file
from eitbench.metrics.registry import list_metrics
from eitbench.tasks.base import attach_input_files
from eitbench.tasks.geometry import OUTLINE_NAMES
from eitbench.tasks.instrument import Instrument
from eitbench.tasks.measured import get_definition_path, list_measured_datasets
from eitbench.tasks.specs import Dataset, Task
from eitbench.tasks.suites import Suite, SuiteTable

TaskLike = str | Path | Task
FORMAT_VERSION = 1  # of task files and suite files
MAX_TOML_BYTES = 100_000
_DECIMAL_PATTERN = r"\d+(?:\.\d+)?"
_RATED_MASK_PATTERN = "submatrix|random|hierarchical|arc|even"
_TASK_NAME_PATTERN = re.compile(
    r"(?P<dataset>.+?)-"
    rf"(?:full|(?P<kind>{_RATED_MASK_PATTERN})-(?P<rate>{_DECIMAL_PATTERN})pct)"
    rf"(?:-noise(?P<noise>{_DECIMAL_PATTERN}))?"
)


def load_task(task: TaskLike) -> Task:
    """Load a task by name or from a TOML file. No sample is simulated and no mesh is generated.

    Args:
        task: A name of the form `DATASET-full[-noisePERCENT]` or
            `DATASET-MASK-PERCENTpct[-noisePERCENT]`, the name of a measured task, the path of a
            task file, or a `Task`, which is returned as it is.

    Returns:
        The task. It is `custom` unless it is one of `list_tasks()`.

    Raises:
        UsageError: The name is unknown, or the file is missing or invalid.

    Example:
        >>> task = eitbench.load_task("disks-submatrix-1pct-noise5")
        >>> task.mask.kind, task.mask.rate, task.noise, task.custom
        ('submatrix', 0.01, 0.05, False)
    """
    if isinstance(task, Task):
        return task
    if isinstance(task, Path) or task.lower().endswith(".toml"):
        return _load_task_file(Path(task))
    if task in get_published_tasks():
        return get_published_tasks()[task]
    parsed_task = _parse_task_name(task)  # its canonical name may be a published one
    return get_published_tasks().get(parsed_task.name, parsed_task)


def list_tasks() -> list[Task]:
    """List the published tasks.

    Returns:
        The simulated tasks, followed by the measured ones.
    """
    return list(get_published_tasks().values())


@cache
def get_published_tasks() -> dict[str, Task]:
    """Return the published tasks, keyed by name."""
    tasks = chain(_build_grid_tasks(), *map(_build_measured_tasks, list_measured_datasets()))
    return {task.name: task.model_copy(update={"custom": False}) for task in tasks}


def list_headline_tasks() -> list[str]:
    """Return the names of the tasks whose published results keep full-size previews."""
    return list(_read_bundled_toml("grid")["headline"])


@cache
def list_suites() -> list[Suite]:
    """Return the built-in suites, ordered by name."""
    paths = sorted((BUNDLED_DIRECTORY / "tasks" / "suites").glob("*.toml"))
    return [Suite(name=path.stem, **_read_toml(path)) for path in paths]


def load_suite(name: str | Path | Suite) -> Suite:
    """Load a suite by name or from a TOML file.

    Args:
        name: The name of a built-in suite, the path of a suite file, or a `Suite`, which is
            returned as it is.

    Returns:
        The suite. Its `cells` are the (task, entry) pairs that `run` scores.

    Raises:
        UsageError: The name is unknown, or the file is missing or invalid.

    Example:
        >>> eitbench.load_suite("ktc2023").tasks[0]
        'ktc2023-level1'
    """
    if isinstance(name, Suite):
        return name
    if isinstance(name, Path) or name.lower().endswith(".toml"):
        return _load_suite_file(Path(name))
    suites = {suite.name: suite for suite in list_suites()}
    if name not in suites:
        raise make_unknown_name_error("suite", name, suites)
    return suites[name]


def list_measured_parts(task: Task) -> list[Task]:
    """Return all tasks of the measured dataset of which `task` is a part, or an empty list."""
    if task.dataset.measured is None:
        return []
    parts = list(_build_measured_tasks(task.dataset.measured.name))
    return parts if task.mask in [part.mask for part in parts] else []


def get_instrument(task: Task) -> Instrument | None:
    """Return the calibration of a measured task's instrument, or None for a simulated task."""
    if task.dataset.measured is None:
        return None
    return Instrument(**read_measured_definition(task.dataset.measured.name)["instrument"])


@cache
def read_measured_definition(dataset_name: str) -> dict[str, Any]:
    """Return the content of a measured dataset's TOML file."""
    return _read_toml(get_definition_path(dataset_name))


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_file(path, MAX_TOML_BYTES).decode("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path}: not TOML in UTF-8: {error}") from None


@cache
def _read_bundled_toml(stem: str) -> dict[str, Any]:
    return _read_toml(BUNDLED_DIRECTORY / "tasks" / f"{stem}.toml")


@cache
def _get_datasets() -> dict[str, Dataset]:
    definitions = _read_bundled_toml("datasets")
    return {name: Dataset(name=name, **fields) for name, fields in definitions.items()}


def _build_grid_tasks() -> Iterator[Task]:
    for grid in _read_bundled_toml("grid")["grid"]:
        for dataset, mask, noise in product(grid["datasets"], grid["masks"], grid["noise"]):
            yield _parse_task_name(f"{dataset}-{mask}-noise{noise}")


def _build_measured_tasks(dataset_name: str) -> Iterator[Task]:
    definition = read_measured_definition(dataset_name)
    for number, part in enumerate(definition["parts"], 1):
        part_fields = {"name": part["name"], "measured": {"name": dataset_name, "part": number}}
        yield Task(**definition["task"], **part, dataset=definition["dataset"] | part_fields)


def _parse_task_name(name: str) -> Task:
    """Build the task that a name describes, and give it the canonical form of that name."""
    match = _TASK_NAME_PATTERN.fullmatch(name)
    if not match or match["dataset"] not in _get_datasets():
        raise make_unknown_name_error("task", name, get_published_tasks())
    rate_percent = Decimal(match["rate"] or 100).normalize()
    noise_percent = Decimal(match["noise"] or 0).normalize()
    mask_name = f"{match['kind']}-{rate_percent:f}pct" if match["kind"] else "full"
    noise_suffix = f"-noise{noise_percent:f}" if noise_percent else ""
    canonical_name = f"{match['dataset']}-{mask_name}{noise_suffix}"
    overrides = _read_bundled_toml("grid")
    fields = {
        "name": canonical_name,
        "dataset": _get_datasets()[match["dataset"]],
        "mask": {"kind": match["kind"] or "full", "rate": float(rate_percent / 100)},
        "noise": float(noise_percent / 100),
        **overrides["datasets"].get(match["dataset"], {}),
        **overrides["tasks"].get(canonical_name, {}),
    }
    return _validate_task(fields, source=f"task {canonical_name}")


def _read_user_toml(path: Path) -> dict[str, Any]:
    """Read a task file or a suite file. Its `name` defaults to the file's stem."""
    fields = _read_toml(path)
    version = fields.pop("format", FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise UsageError(
            f"{path}: `format` is {version!r}, but this version of eitbench reads format "
            f"{FORMAT_VERSION}"
        )
    return {"name": re.sub(r"[^a-z0-9]+", "-", path.stem.lower()).strip("-"), **fields}


def _load_suite_file(path: Path) -> Suite:
    fields = _read_user_toml(path)
    fields = {"title": fields["name"], "description": "", **fields, "custom": True}
    if "tables" not in fields:  # the fields of a single table may be at the top level
        table = {key: fields.pop(key) for key in SuiteTable.model_fields.keys() & fields.keys()}
        fields |= {"title": table["title"], "tables": [table]}
    try:
        suite = Suite(**fields)
    except ValidationError as error:
        raise make_validation_error(path, error) from None
    if not suite.tables or not all(table.tasks or table.pairs for table in suite.tables):
        raise UsageError(f"{path}: each table of a suite needs `tasks`")
    tables = [_add_default_entries(table.resolve_paths(path.parent)) for table in suite.tables]
    return attach_input_files(suite.replace_fields(tables=tables), [path])


def _add_default_entries(table: SuiteTable) -> SuiteTable:
    """Give a table without entries the default entries of its tasks."""
    if table.entries or table.pairs:
        return table
    entries = [entry for task in table.tasks for entry in load_task(task).entries]
    return table.replace_fields(entries=tuple(dict.fromkeys(entries)))


def _load_task_file(path: Path) -> Task:
    # These modules import SciPy, which a task that is loaded by name does not need.
    from eitbench.tasks.geometry_files import load_geometry_files
    from eitbench.tasks.user_files import load_user_files, warn_about_shared_phantoms

    fields = _read_user_toml(path)
    if isinstance(fields.get("dataset"), str):
        fields["dataset"] = {"base": fields["dataset"]}
    input_paths = [path, *(path.parent / name for name in _list_file_names(fields))]
    if isinstance(fields.get("dataset"), dict):
        dataset = _apply_base_dataset(fields["dataset"], fields["name"], path)
        if isinstance(dataset.get("setup"), dict):
            dataset["setup"] = load_geometry_files(dataset["setup"], path.parent, path)
        fields = load_user_files(fields | {"dataset": dataset}, path)
    task = _validate_task(fields | {"custom": True}, source=path)
    warn_about_shared_phantoms(task.dataset, path)
    _check_user_task(task, path)
    return attach_input_files(task, input_paths)


def _list_file_names(fields: dict[str, Any]) -> list[str]:
    """Return the names of the files that the unvalidated fields of a task file refer to."""
    outline = _get_nested(fields, "dataset.setup.outline")
    values = [
        _get_nested(fields, "mask.file"),
        _get_nested(fields, "dataset.phantoms.file"),
        _get_nested(fields, "dataset.test_phantoms.file"),
        _get_nested(fields, "dataset.setup.mesh"),
        _get_nested(fields, "dataset.setup.electrodes.positions"),
        None if outline in OUTLINE_NAMES else outline,
    ]
    return [value for value in values if isinstance(value, str)]


def _get_nested(value: Any, dotted_key: str) -> Any:
    """Look up a key such as "mask.file" in nested tables. Return None if a level is missing."""
    for key in dotted_key.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _apply_base_dataset(fields: dict[str, Any], task_name: str, path: Path) -> dict[str, Any]:
    """Return the fields of a task file's dataset, with those that it inherits from its `base`."""
    overrides = dict(fields)
    base_name = overrides.pop("base", None)
    if base_name is None:
        return {"name": task_name} | overrides
    if str(base_name) not in _get_datasets():
        raise UsageError(
            f"{path}: {make_unknown_name_error('dataset', str(base_name), _get_datasets())}"
        )
    inherited = _get_datasets()[base_name].dump_non_default_fields()
    if _get_nested(overrides, "phantoms.file") is not None:
        inherited.pop("symmetric", None)  # the user's phantoms need not share that symmetry
    merged: dict[str, Any] = _merge_tables(inherited, overrides)
    return merged


def _merge_tables(base: Any, overrides: Any) -> Any:
    """Merge tables recursively. A table with a `file` or another `family` replaces its base."""
    if not (isinstance(base, dict) and isinstance(overrides, dict)):
        return overrides
    has_other_family = "family" in overrides and overrides["family"] != base.get("family")
    if "file" in overrides or has_other_family:
        return overrides
    return base | {key: _merge_tables(base.get(key), value) for key, value in overrides.items()}


def _validate_task(fields: dict[str, Any], source: str | Path) -> Task:
    try:
        return Task(**fields)
    except ValidationError as error:
        raise make_validation_error(source, error) from None


def _check_user_task(task: Task, path: Path) -> None:
    """Apply the restrictions that hold for task files but not for published tasks."""
    if task.dataset.measured:
        raise UsageError(f"{path}: a task file cannot name measured data: remove `measured`")
    electrodes = task.dataset.setup.electrodes
    if electrodes and electrodes.misplacement and not task.dataset.fine:
        raise UsageError(f"{path}: `misplacement` is simulated only with `fine = true`")
    metric_names = [metric.name for metric in list_metrics("image") if metric.loss]
    if task.metric not in metric_names:
        raise UsageError(f"{path}: metric must be {' or '.join(metric_names)}, not {task.metric}")
    if task.name in get_published_tasks():
        raise UsageError(f"{path}: {task.name} is a published task; give yours another `name`")
