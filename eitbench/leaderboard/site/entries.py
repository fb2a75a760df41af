"""Collects what an entry's page shows about its methods and their settings."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eitbench.leaderboard.ranking.board import Board
from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.site.manual import get_method_directories
from eitbench.results.entry_names import EntryPart, format_entry, parse_entry
from eitbench.results.schema import MethodRecord
from eitbench.tasks.catalog import list_headline_tasks, list_suites
from eitbench.tasks.suites import Suite


@dataclass(frozen=True)
class MethodDescription:
    """The only method of an entry, or one of a pipeline's two.

    Attributes:
        name: The method's name with its variants.
        record: The method's record in a representative result.
        directory: The source directory, if the method is built in.
        papers: The suites that report scores for the method.
        variant_changes: The settings that its variants change, each as (default, value).
    """

    name: str
    record: MethodRecord
    directory: Path | None
    papers: list[Suite]
    variant_changes: dict[str, tuple[Any, Any]]


def get_entry_url(entry: str) -> str:
    """Return the URL of an entry's page, relative to the root of the site."""
    return f"methods/{entry.replace(':', '.').replace('+', '--')}.html"


def describe_methods(entry: str, board: Board) -> list[MethodDescription]:
    """Describe the methods of `entry`, preferably from a ranked and current row."""
    row = min(board.entries[entry], key=lambda row: (not row.rank, row.outdated))
    return [
        MethodDescription(
            format_entry([part]),
            record,
            get_method_directories().get(record.name),
            [suite for suite in list_suites() if _reports_method(suite, record.name)],
            _find_variant_changes(record, row, board) if part.variants else {},
        )
        # A result of `eitbench score` has no method records.
        for part, record in zip(parse_entry(entry), row.first_result.methods, strict=False)
    ]


def _reports_method(suite: Suite, method: str) -> bool:
    return any(EntryPart(method) in parse_entry(reported.entry) for reported in suite.reported)


def _find_variant_changes(
    variant: MethodRecord, row: Row, board: Board
) -> dict[str, tuple[Any, Any]]:
    """Compare with a default run without variants at the same preset, preferably of equal code."""
    base_records = [
        record
        for entry, rows in board.entries.items()
        if EntryPart(variant.name) in parse_entry(entry)
        for other in rows
        if other.preset in (None, row.preset) and not other.first_result.custom
        for record in other.first_result.methods
        if record.name == variant.name and record.settings
    ]
    if not base_records:
        return {}
    base = min(base_records, key=lambda record: record.code_identity != variant.code_identity)
    return {
        name: (base.settings[name], value)
        for name, value in variant.numerical_settings.items()
        if name in base.settings and base.settings[name] != value
    }


def select_configuration_rows(rows: list[Row]) -> list[Row]:
    """Return one row for each preset and each set of overridden settings, ranked rows first."""
    groups = defaultdict(list)
    for row in rows:
        result = row.first_result
        if any(method.settings or method.curves for method in result.methods):
            groups[result.preset, result.custom, *result.changes].append(row)

    def get_sort_key(row: Row) -> tuple[bool, ...]:
        is_headline = row.task_name == list_headline_tasks()[0]
        return not row.rank, row.first_result.custom, row.outdated, not is_headline

    return sorted((min(group, key=get_sort_key) for group in groups.values()), key=get_sort_key)
