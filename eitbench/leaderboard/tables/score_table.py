"""The score table that the site, its downloads, `eitbench table` and the manual all render."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from eitbench.leaderboard.ranking.rows import Row
from eitbench.leaderboard.ranking.statistics import Estimate, Interval, PairedDifference, Rank
from eitbench.leaderboard.tables.formatting import format_duration, format_metric_name
from eitbench.metrics.registry import METRICS, Metric

MAX_REASONS_PER_MARK = 3


@dataclass(frozen=True)
class Column:
    """A column of scores.

    Attributes:
        metric: The name of the metric.
        task: The name of the task; empty if each line has its own.
        label: The heading; empty if the metric's name is the heading.
        detailed: Whether the cells have intervals, standard deviations and paired tests.
    """

    metric: str
    task: str = ""
    label: str = ""
    detailed: bool = True

    @property
    def scores_matrices(self) -> bool:
        return METRICS[self.metric].answer == "completed"


@dataclass
class TableCell:
    """One score.

    Attributes:
        value: The score, or None.
        interval: Its 95% confidence interval.
        seed_std: Its standard deviation over seeds.
        estimate: The input of paired tests. A reported score has none.
        row: The source of the score. A reported score or an aggregate over tasks has none.
        missing: Why there is no value, such as "not run".
        best: Whether it is the best of the comparable scores in its column.
        difference: The paired difference from the baseline of `table --against`.
    """

    value: float | None = None
    interval: Interval | None = None
    seed_std: float | None = None
    estimate: Estimate | None = None
    row: Row | None = None
    missing: str = ""
    best: bool = False
    difference: PairedDifference | None = None

    @classmethod
    def from_row(cls, row: Row, column: Column, factor: int = 1) -> "TableCell":
        """Build the cell of `row` in `column`. A `factor` of n samples turns means into sums."""
        if column.metric not in row.metrics:
            return cls(row=row, missing="" if row.metrics else row.first_result.status)
        cell = cls(factor * row.metrics[column.metric], row=row)
        if not column.detailed:
            return cell
        estimate = row.estimate_metric(column.metric)
        cell.estimate = estimate.scale_by(factor)
        if (seed_std := row.compute_seed_std(column.metric)) is not None:
            cell.seed_std = factor * seed_std
        if interval := estimate.interval:
            minimum, maximum = METRICS[column.metric].range
            cell.interval = factor * max(interval[0], minimum), factor * min(interval[1], maximum)
        return cell


@dataclass(eq=False)
class TableLine:
    """One line of a table, which shows one leaderboard row or one row per task.

    Attributes:
        entry: The name of the entry.
        cells: One cell per column.
        rows: The rows shown; empty if the scores are reported or the entry has not run.
        task: The name of the task; empty if each column has its own.
        rank: None if the line is not ranked.
        reported: Whether the scores are quoted from a paper or a challenge.
    """

    entry: str
    cells: list[TableCell]
    rows: list[Row] = field(default_factory=list)
    task: str = ""
    rank: Rank | None = None
    reported: bool = False

    @classmethod
    def from_row(cls, row: Row, columns: list[Column]) -> "TableLine":
        """Build the line of one row. Only its first cell says why scores are missing."""
        cells = [TableCell.from_row(row, column) for column in columns]
        for cell in cells[1:]:
            cell.missing = ""
        return cls(row.entry, cells, [row], row.task_name)

    @property
    def preset(self) -> str | None:
        return self.rows[0].preset if self.rows else None

    @property
    def seed_count(self) -> int:
        return min((len(row.results) for row in self.rows), default=0)

    @property
    def origin(self) -> str:
        """The `Row.origin` of the line, which is "verified" only if that of every row is."""
        if not self.rows:
            return "reported" if self.reported else ""
        return next((row.origin for row in self.rows if row.origin != "verified"), "verified")

    @property
    def sweep_labels(self) -> list[str]:
        return list(dict.fromkeys(label for row in self.rows for label in row.sweep_labels))

    @property
    def marks(self) -> dict[str, str]:
        """The union of the rows' marks, each with up to `MAX_REASONS_PER_MARK` explanations."""
        reasons: dict[str, list[str]] = defaultdict(list)
        for row in self.rows:
            for mark, reason in row.marks.items():
                if reason not in reasons[mark]:
                    reasons[mark].append(reason)
        return {mark: " ".join(texts[:MAX_REASONS_PER_MARK]) for mark, texts in reasons.items()}

    @property
    def caveats(self) -> list[str]:
        return list(dict.fromkeys(caveat for row in self.rows for caveat in row.caveats))

    @property
    def seconds(self) -> float | None:
        """The mean of `Row.seconds`, if every row has one."""
        times = [seconds for row in self.rows if (seconds := row.seconds) is not None]
        return fmean(times) if self._has_scores and len(times) == len(self.rows) else None

    @property
    def cost(self) -> str:
        """The formatted `seconds`, or else why the time is not comparable with other lines'."""
        if (seconds := self.seconds) is not None:
            return format_duration(seconds)
        results = [row.first_result for row in self.rows]
        if not self._has_scores or not all(result.cost for result in results):
            return ""
        return "GPU" if any(result.provenance.gpu for result in results) else "unscaled"

    @property
    def _has_scores(self) -> bool:
        return bool(self.rows) and any(cell.value is not None for cell in self.cells)


@dataclass
class ScoreTable:
    """A table of scores, independent of the output format.

    Attributes:
        title: A short title.
        columns: The columns of scores.
        lines: The lines, in the order shown.
        has_costs: Whether a column of costs follows the scores.
        split: The split whose scores are compared with each other.
        remarks: Sentences that follow the generated `notes`.
        caption: The first sentence of a LaTeX caption; empty if that is the title.
        baseline: A description of what the paired differences refer to.
    """

    title: str
    columns: list[Column]
    lines: list[TableLine]
    has_costs: bool = False
    split: str = "test"
    remarks: list[str] = field(default_factory=list)
    caption: str = ""
    baseline: str = ""

    def __post_init__(self) -> None:
        for index, lines in self.iter_comparable_lines():
            metric = METRICS[self.columns[index].metric]
            cells = [line.cells[index] for line in lines]
            errors = [_compute_error(cell.value or 0, metric) for cell in cells]
            for cell, error in zip(cells, errors, strict=True):
                cell.best = error == min(errors) < max(errors)

    def iter_comparable_lines(self) -> Iterator[tuple[int, list[TableLine]]]:
        """Yield column indices, each with lines whose cells there score one task's whole split."""
        for index in range(len(self.columns)):
            lines_by_task = defaultdict(list)
            for line in self.lines:
                if line.rows and line.cells[index].value is not None:
                    result = line.rows[0].first_result
                    if result.split == self.split and not result.limit:
                        lines_by_task[line.task].append(line)
            yield from ((index, lines) for lines in lines_by_task.values())

    @property
    def has_ranks(self) -> bool:
        return any(line.rank for line in self.lines)

    @property
    def has_differences(self) -> bool:
        return any(cell.difference for cell in self._cells)

    @property
    def has_tasks(self) -> bool:
        """Whether the lines belong to several tasks."""
        return len({line.task for line in self.lines}) > 1

    @cached_property
    def headings(self) -> list[str]:
        """The heading of each column. A metric that all columns share is named in the `legend`."""
        if self._has_shared_metric:
            return [column.label for column in self.columns]
        return [
            f"{column.label} {format_metric_name(column.metric)}".strip() for column in self.columns
        ]

    @property
    def _has_shared_metric(self) -> bool:
        all_labelled = all(column.label for column in self.columns)
        return all_labelled and len({column.metric for column in self.columns}) == 1

    @property
    def _cells(self) -> list[TableCell]:
        return [cell for line in self.lines for cell in line.cells]

    @property
    def legend(self) -> list[str]:
        """Sentences that explain the notation of the cells."""
        cells, legend = self._cells, []
        if self._has_shared_metric and self.columns[0].task:
            legend.append(f"Scores are {format_metric_name(self.columns[0].metric)}.")
        if any(cell.best for cell in cells):
            legend.append(f"The best score{' on each task' if self.has_tasks else ''} is bold.")
        if any(cell.interval for cell in cells):
            legend.append("Brackets give 95% confidence intervals over samples and seeds.")
        if any(cell.seed_std is not None for cell in cells):
            legend.append("± is the standard deviation over seeds.")
        if self.has_differences:
            legend.append(
                f"Δ is the score minus that of {self.baseline}, and p is from the two-sided "
                "t-test, both paired by sample."
            )
        return legend

    @property
    def notes(self) -> list[str]:
        """Sentences on ranks, costs and reported scores, followed by the `remarks`."""
        notes = []
        if self.has_ranks and any(cell.interval for cell in self._cells):
            notes.append(
                "A rank is a range if paired tests at the 5% level do not separate the entry "
                "from all others."
            )
        elif self.has_ranks:
            notes.append(
                "With too few samples for a test, ranks give only the order of the scores."
            )
        if self.has_costs:
            notes.append("Cost is the time to fit and predict one task, scaled to a standard core.")
        if any(line.reported for line in self.lines):
            notes.append("Reported scores are their authors' own, and are not ranked.")
        return notes + self.remarks


def _compute_error(value: float, metric: Metric) -> float:
    """Map a score to a number of which lower is better."""
    return metric.sign * value if metric.ideal is None else abs(value - metric.ideal)
