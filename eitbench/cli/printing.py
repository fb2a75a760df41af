"""Prints results and listings to the terminal, as tables or as JSON."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

if TYPE_CHECKING:
    from eitbench.results.schema import Result

MAX_TABLE_WIDTH = 160  # characters


def print_json(value: object) -> None:
    """Print `value` as indented JSON."""
    print(json.dumps(value, indent=1))


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a table of plain text. A cell that is None stays empty."""
    table = Table(*header, title=title or None, title_justify="left", box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*("" if cell is None else str(cell) for cell in row))
    console = Console(markup=False, emoji=False)
    # Rich would truncate names and numbers to fit a narrow terminal. Let the terminal wrap instead.
    options = console.options.update_width(MAX_TABLE_WIDTH)
    console.width = max(console.width, console.measure(table, options=options).maximum)
    console.print(table)


def print_results(results: "list[Result]", as_json: bool = False) -> None:
    """Print a table per task and split, best first, and separate ones for completers."""
    from eitbench.leaderboard.ranking.sweeps import get_sweep_labels
    from eitbench.leaderboard.tables.columns import has_posteriors, list_table_metrics
    from eitbench.results.schema import disambiguate_task_names

    if as_json:
        return print_json([result.row() for result in results])
    groups = defaultdict(list)
    for result in disambiguate_task_names(results):
        groups[result.task, result.split, result.completes_only].append(result)
    for (task, split, completers), group in sorted(groups.items()):
        group.sort(key=attrgetter("error"))
        metrics = list_table_metrics(group[0].load_task(), completers, has_posteriors(group))
        header = ["entry", "preset", "seed", *metrics, "fit s", "predict s", ""]
        labelled_results = zip(group, get_sweep_labels(group), strict=True)
        rows = [_format_result(result, metrics, labels) for result, labels in labelled_results]
        conditions = {
            "custom task": group[0].definition,
            split: split != "test",
            "completers": completers,
        }
        notes = ", ".join(note for note, condition in conditions.items() if condition)
        print_table(f"{task} ({notes})" if notes else task, header, rows)


def _format_result(result: "Result", metrics: list[str], sweep_labels: list[str]) -> list[object]:
    cost = result.cost
    scores = [f"{result.metrics[name]:.4f}" if name in result.metrics else "" for name in metrics]
    times = [f"{cost.fit_seconds:.1f}", f"{cost.predict_seconds:.1f}"] if cost else ["", ""]
    # Only a run that has just finished knows that a value is the current default.
    notes = [f"{label} (default)" if label in result.defaults else label for label in sweep_labels]
    notes += result.departures
    if result.status != "ok":
        notes.insert(0, result.status)
    if result.provenance.gpu:
        notes.append("GPU")
    return [result.entry, result.preset, result.seed, *scores, *times, ", ".join(notes)]
