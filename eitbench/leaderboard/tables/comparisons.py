"""Adds paired differences to a table, against a baseline entry, a baseline task, or both."""

from eitbench.errors import UsageError
from eitbench.leaderboard.ranking.statistics import compute_paired_difference
from eitbench.leaderboard.tables.score_table import ScoreTable, TableCell, TableLine
from eitbench.tasks.specs import Split, Task


def check_shared_phantoms(task: Task, baseline_task: Task, split: Split) -> None:
    """Check that sample i of `split` has the same true conductivity in both tasks, for every i.

    The mask, the noise, the mesh and the electrodes may differ.

    Raises:
        UsageError: If the samples cannot be paired. The message names what differs.
    """
    actual, expected = _describe_phantoms(task, split), _describe_phantoms(baseline_task, split)
    if differences := [name for name in expected if actual[name] != expected[name]]:
        raise UsageError(
            f"cannot pair {task.name} with {baseline_task.name}: their {split} phantoms differ in "
            f"{', '.join(differences)}. Compare tasks with the same phantoms, or omit --against"
        )


def _describe_phantoms(task: Task, split: Split) -> dict[str, object]:
    dataset = task.dataset
    return {
        "distribution": dataset.get_phantoms(split).dump_all_fields(),
        "seed": dataset.get_seed(split),
        "number": len(dataset.get_indices(split)),
        "position in the phantom file": dataset.get_first_row(split),
        "outline": dataset.setup.outline,
        "measured data": dataset.measured if split == "test" else None,
    }


def add_paired_differences(table: ScoreTable, entry: str | None, task: str | None) -> None:
    """Set the `difference` of each cell that has a baseline cell with the same metric.

    Args:
        table: The table to modify.
        entry: The entry of the baseline cell; None for the line of the cell itself.
        task: The task of the baseline cell; None for the task of the cell itself. The caller must
            have checked with `check_shared_phantoms` that all columns can be paired with it.
    """
    entry_lines = _find_baseline_lines(table, entry) if entry else []
    lines_by_task = {line.task: line for line in reversed(entry_lines)}
    for index, lines in table.iter_comparable_lines():
        baseline_index = _find_baseline_column(table, index, task) if task else index
        if baseline_index is None:
            continue
        for line in lines:
            # In a table with a task per line, `entry` has one line for each task.
            baseline_line = lines_by_task.get(line.task) if entry else line
            if baseline_line:
                _set_difference(line.cells[index], baseline_line.cells[baseline_index])
    table.baseline = _describe_baseline(entry_lines, task)


def _set_difference(cell: TableCell, baseline: TableCell) -> None:
    if cell is baseline or not (cell.estimate and baseline.estimate):
        return
    if baseline.estimate.has_enough_samples:
        cell.difference = compute_paired_difference(cell.estimate, baseline.estimate)


def _find_baseline_column(table: ScoreTable, index: int, task: str) -> int | None:
    indices = {(column.task, column.metric): i for i, column in enumerate(table.columns)}
    return indices.get((task, table.columns[index].metric))


def _find_baseline_lines(table: ScoreTable, entry: str) -> list[TableLine]:
    """Return the lines of one configuration of `entry`, preferring the default and current one."""
    lines = [
        line
        for line in table.lines
        if line.entry == entry and line.rows and line.rows[0].metrics
        if not line.rows[0].first_result.limit
    ]
    lines.sort(key=lambda line: (line.rows[0].superseded, line.rows[0].first_result.custom))
    return [line for line in lines if line.rows[0].identity == lines[0].rows[0].identity]


def _describe_baseline(entry_lines: list[TableLine], task: str | None) -> str:
    name = "the same entry"
    if entry_lines:
        row = entry_lines[0].rows[0]
        details = ", ".join(
            filter(None, [row.preset, *row.sweep_labels, *row.first_result.changes])
        )
        name = f"{row.entry} ({details})" if details else row.entry
    return f"{name} on {task}" if task else name
