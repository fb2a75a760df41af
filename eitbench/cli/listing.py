"""The commands `tasks`, `methods` and `results`."""

from typing import Annotated

import typer

from eitbench.cli.options import JsonOption, WorkspaceOption
from eitbench.cli.printing import print_json, print_results, print_table

app = typer.Typer()


@app.command("tasks")
def show_tasks(json: JsonOption = False) -> None:
    """List the published tasks and suites."""
    from eitbench.tasks.catalog import list_suites, list_tasks

    rows = [
        {
            "name": task.name,
            "dataset": task.dataset.name,
            "mask": task.mask.kind,
            "rate": task.mask.rate,
            "noise": task.noise,
            "metric": task.metric,
            "fingerprint": task.fingerprint,
            "entries": task.entries,
        }
        for task in list_tasks()
    ]
    if json:
        return print_json(rows)
    print_table("", ["task", "ranked by"], [(row["name"], row["metric"]) for row in rows])
    print_table("", ["suite", ""], [(suite.name, suite.title) for suite in list_suites()])


@app.command("methods")
def show_methods(json: JsonOption = False) -> None:
    """List the built-in and installed methods."""
    from eitbench.loading.discovery import list_methods

    header = ["name", "kind", "variants", "summary"]
    methods = list_methods()
    if json:
        return print_json([{key: getattr(method, key) for key in header} for method in methods])
    rows = [
        (method.name, method.kind, " ".join(method.variants), method.summary) for method in methods
    ]
    print_table("", header, rows)


@app.command("results")
def show_results(
    published: Annotated[
        bool, typer.Option("--published", help="Show the leaderboard's results.")
    ] = False,
    task: Annotated[str | None, typer.Option(help="Show only this task's results.")] = None,
    workspace: WorkspaceOption = None,
    json: JsonOption = False,
) -> None:
    """Show your results, or the published ones."""
    from eitbench.results.store import load_results

    results = load_results(workspace, published, task)
    if not results and not json:
        print("No results yet. Try: eitbench run --task disks-submatrix-1pct")
    print_results(results, json)
