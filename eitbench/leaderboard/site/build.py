"""Renders the static site from the published results and those of a workspace."""

import os
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from eitbench import __version__
from eitbench.errors import UsageError
from eitbench.io.files import BUNDLED_DIRECTORY, resolve_workspace, translate_write_errors
from eitbench.leaderboard.ranking.board import TRIVIAL_BASELINES, Board, load_board
from eitbench.leaderboard.site import curves, entries, manual
from eitbench.leaderboard.site.directory import FRONT_PAGE, SiteDirectory
from eitbench.leaderboard.site.gallery import GalleryRenderer, build_profile_chart
from eitbench.leaderboard.site.glossary import find_terms
from eitbench.leaderboard.tables import formatting
from eitbench.leaderboard.tables.latex import render_latex
from eitbench.leaderboard.tables.layouts import build_suite_tables, build_task_tables
from eitbench.leaderboard.tables.overall import TRACKS, build_overall_table
from eitbench.leaderboard.tables.records import render_csv, render_json
from eitbench.leaderboard.tables.score_table import Column, ScoreTable, TableLine
from eitbench.metrics.registry import METRICS
from eitbench.plotting import charts
from eitbench.plotting.colour_scales import CLASS_COLOURS
from eitbench.results.schema import DRAW_LAYERS
from eitbench.results.store import PUBLISHED_RESULTS_DIRECTORY
from eitbench.tasks.catalog import list_headline_tasks, list_suites

LEADERBOARD_DIRECTORY = BUNDLED_DIRECTORY / "leaderboard"
SERIES_COLOUR_COUNT = 16  # the classes c0 to c15 of style.css
DOWNLOAD_RENDERERS = {".csv": render_csv, ".json": render_json, ".tex": render_latex}


def build_site(
    out: str | Path,
    workspace: str | Path | None = None,
    published: Path = PUBLISHED_RESULTS_DIRECTORY,
) -> Path:
    """Build the leaderboard as a static site.

    A rebuild replaces and deletes only files that an earlier build wrote. The pages link to the
    repository at `$EITBENCH_REPOSITORY`, if that is set.

    Args:
        out: The output directory. It is created if necessary, and may contain other files.
        workspace: The workspace whose results are shown beside the published ones. The default is
            `$EITBENCH_WORKSPACE`, or `./.eitbench`.
        published: The directory of the published results.

    Returns:
        The absolute path of the front page, `index.html`.

    Raises:
        UsageError: If the site would replace a file in `out` that it did not create, if `out` is
            not writable, or if `$EITBENCH_REPOSITORY` is not an HTTP(S) URL.
    """
    directory, workspace = SiteDirectory(Path(out)), resolve_workspace(workspace)
    with translate_write_errors(directory.path):  # fail before the pages are rendered
        directory.path.mkdir(parents=True, exist_ok=True)
    board = load_board(workspace, published)
    builder = _SiteBuilder(directory, board, GalleryRenderer(directory, workspace))
    for asset in (LEADERBOARD_DIRECTORY / "assets").iterdir():
        directory.add_file(f"assets/{asset.name}", asset.read_bytes())
    builder.add_task_pages()
    builder.add_entry_pages()
    builder.add_manual_pages()
    builder.add_suite_pages_and_front_page()
    directory.write_files()
    return (directory.path / FRONT_PAGE).resolve()


class _SiteBuilder:
    """Renders the pages and their downloads into a `SiteDirectory`."""

    def __init__(self, directory: SiteDirectory, board: Board, renderer: GalleryRenderer) -> None:
        self._directory, self._board, self._renderer = directory, board, renderer
        self._templates = _create_environment(board, galleries=renderer.render_galleries(board))

    def add_task_pages(self) -> None:
        all_tables = []
        for name, task_board in self._board.tasks.items():
            task_tables = build_task_tables(task_board)
            stems = {"reconstructions": f"tasks/{name}", "completers": f"tasks/{name}--completers"}
            if task_board.rows:
                for kind, table in task_tables.items():
                    self._add_downloads(stems[kind], table)
                    all_tables.append(table)
            self._add_page(
                f"tasks/{name}.html",
                "task.html",
                task_board=task_board,
                task_tables=task_tables,
                stems=stems,
                mask_url=self._renderer.render_mask(task_board.task),
                profile_chart=build_profile_chart(task_board),
            )
        self._directory.add_file("all.csv", render_csv(all_tables).encode())
        self._directory.add_file("all.json", render_json(all_tables).encode())
        self._add_page("tasks.html", "tasks.html")
        self._add_page("curves.html", "curves.html")

    def add_entry_pages(self) -> None:
        for entry, rows in self._board.entries.items():
            self._add_page(entries.get_entry_url(entry), "method.html", entry=entry, rows=rows)
        self._add_page("methods.html", "methods.html")

    def add_manual_pages(self) -> None:
        for source, url in manual.get_page_urls().items():
            if source.suffix == ".png":
                self._directory.add_file(url, source.read_bytes())
            elif source.suffix == ".md":
                code_files = sorted(source.parent.glob("*.py")) if url.startswith("code/") else []
                self._add_page(url, "document.html", source=source, code_files=code_files)

    def add_suite_pages_and_front_page(self) -> None:
        rankings = {}
        for suite in list_suites():
            stem, score_tables = f"suites/{suite.name}", build_suite_tables(suite, self._board)
            if overall := build_overall_table(suite, self._board):
                rankings[suite.name] = suite, overall
                self._add_downloads(stem, overall)
            for number, table in enumerate(score_tables, 1):
                self._add_downloads(f"{stem}--table-{number}", table)
            context = {"suite": suite, "overall": overall, "score_tables": score_tables}
            self._add_page(f"{stem}.html", "suite.html", **context)
        tracks = [rankings[name] for name in TRACKS if name in rankings]
        self._add_page(FRONT_PAGE, "index.html", tracks=tracks)

    def _add_downloads(self, stem: str, table: ScoreTable) -> None:
        for suffix, render in DOWNLOAD_RENDERERS.items():
            self._directory.add_file(stem + suffix, render([table]).encode())

    def _add_page(self, url: str, template: str, **context: Any) -> None:
        root = "../" * url.count("/")
        html = self._templates.get_template(template).render(root=root, **context)
        self._directory.add_file(url, html.encode())


def _get_repository_url() -> str:
    url = os.environ.get("EITBENCH_REPOSITORY", "").rstrip("/")
    if url and not url.startswith(("https://", "http://")):
        raise UsageError(f"$EITBENCH_REPOSITORY must start with https:// or http://, got {url!r}")
    return url


def _assign_entry_colours(board: Board) -> dict[str, int]:
    """Return each entry's colour index. The entries with the most rows get distinct colours."""
    ordered = sorted(board.entries, key=lambda entry: (-len(board.entries[entry]), entry))
    return {entry: index % SERIES_COLOUR_COUNT for index, entry in enumerate(ordered)}


def _create_environment(board: Board, **template_globals: Any) -> Environment:
    environment = Environment(
        loader=FileSystemLoader(LEADERBOARD_DIRECTORY / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= template_globals | {
        "board": board,
        "charts": charts,
        "curves": curves,
        "entries": entries,
        "entry_colours": _assign_entry_colours(board),
        "find_terms": find_terms,
        "formatting": formatting,
        "headline_task": list_headline_tasks()[0],
        "manual": manual,
        "repository": _get_repository_url(),
        "suites": list_suites(),
        "version": __version__,
        "Column": Column,
        "TableLine": TableLine,
        "CLASS_COLOURS": CLASS_COLOURS,
        "DRAW_LAYERS": DRAW_LAYERS,
        "METRICS": METRICS,
        "METRIC_DESCRIPTIONS": {name: metric.description for name, metric in METRICS.items()},
        "SERIES_COLOUR_COUNT": SERIES_COLOUR_COUNT,
        "TRIVIAL_BASELINES": TRIVIAL_BASELINES,
    }
    return environment
