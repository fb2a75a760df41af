"""Definitions of suites: tables of tasks and entries, with the scores that papers report."""

from pathlib import Path
from typing import Self

from pydantic import Field

from eitbench.tasks.base import LoadableSpec, Name, Spec


class ReportedScores(Spec):
    """A paper's scores of one entry on one task. They are shown for comparison, never ranked."""

    task: str
    entry: str
    metrics: dict[str, float]


class SuiteTable(Spec):
    """One table of a suite.

    Attributes:
        title: The table's heading.
        tasks: The names or paths of its tasks.
        entries: The entries that are scored on each of `tasks`.
        metrics: The metrics that it shows. Empty means the tasks' ranking metric.
        pairs: Explicit (task, entry) pairs, which override `tasks` and `entries`.
    """

    title: str
    tasks: tuple[str, ...] = ()
    entries: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    pairs: tuple[tuple[str, str], ...] = ()

    @property
    def cells(self) -> list[tuple[str, str]]:
        """The (task, entry) pairs to score."""
        return list(self.pairs) or [(task, entry) for task in self.tasks for entry in self.entries]

    def resolve_paths(self, directory: Path) -> Self:
        """Return a copy whose task files and method files are looked up in `directory`."""

        def resolve_task(task: str) -> str:
            return str(directory / task) if task.lower().endswith(".toml") else task

        def resolve_method(method: str) -> str:
            without_variants = method.partition(":")[0]
            is_path = (directory / without_variants).exists() and ("." in method or "/" in method)
            return str(directory.absolute() / method) if is_path else method

        def resolve_entry(entry: str) -> str:
            return "+".join(map(resolve_method, entry.split("+")))

        return self.replace_fields(
            tasks=tuple(map(resolve_task, self.tasks)),
            entries=tuple(map(resolve_entry, self.entries)),
            pairs=tuple((resolve_task(task), resolve_entry(entry)) for task, entry in self.pairs),
        )


class Suite(LoadableSpec):
    """Tables of tasks and entries, which `run` scores in one request.

    Attributes:
        name: The suite's name.
        title: Its heading in reports.
        description: A paragraph for reports.
        source: The citation of the paper that `reported` comes from.
        address: The URL of that paper.
        preset: The preset of a built-in suite's published rows, or a user's default preset.
        challenge: Whether scores are summed over the samples and shown beside all teams' scores.
        tables: Its tables.
        reported: The scores that the paper reports.
        custom: Whether it comes from a user's file. Only then may tasks and entries be paths.
    """

    name: Name
    title: str
    description: str
    source: str = ""
    address: str = Field("", pattern="^(https://.*)?$")
    preset: str = "quick"
    challenge: bool = False
    tables: tuple[SuiteTable, ...]
    reported: tuple[ReportedScores, ...] = ()
    custom: bool = False

    @property
    def cells(self) -> list[tuple[str, str]]:
        """The distinct (task, entry) pairs of all tables."""
        return list(dict.fromkeys(cell for table in self.tables for cell in table.cells))

    @property
    def tasks(self) -> list[str]:
        """The distinct tasks of all tables."""
        return list(dict.fromkeys(task for task, _ in self.cells))
