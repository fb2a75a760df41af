"""Implements `eitbench predict`, which runs user code in a child process.

This module imports no torch, so that only the process which predicts has to load it.
"""

import sys
from contextlib import redirect_stdout
from typing import Any

from eitbench.loading.discovery import list_built_in_methods
from eitbench.loading.source import Source
from eitbench.results.entry_names import parse_entry
from eitbench.runner.subprocesses import call_in_subprocess
from eitbench.tasks.catalog import load_task


def write_predictions(task: str, method: str, **options: Any) -> None:
    """Call `eitbench.predict` with these arguments, for the file that `options["out"]` names."""
    tasks = [load_task(name) for name in (task, options.get("fit_on")) if name]
    if _is_built_in_entry(method) and not any(task.has_user_functions for task in tasks):
        _call_predict(task, method, options)
    else:
        call_in_subprocess(_call_predict, task, method, options)


def _is_built_in_entry(method: str) -> bool:
    """Return whether `method` names only unmodified built-in methods, and so is no model file."""
    listings = {listing.name: listing for listing in list_built_in_methods()}
    return all(
        name in listings and Source.read(listings[name]).is_built_in
        for name, _ in parse_entry(method)
    )


def _call_predict(task: str, method: str, options: dict[str, Any]) -> None:
    from eitbench.runner.predict import predict

    with redirect_stdout(sys.stderr):  # standard output is reserved for the file's path
        predict(task, method, **options)
