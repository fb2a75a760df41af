"""Builds the command line that reproduces a result."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from eitbench.errors import UsageError
from eitbench.results.entry_names import EntryPart, format_entry, parse_entry
from eitbench.results.schema import SHORT_HASH_LENGTH, Result
from eitbench.tasks.catalog import load_task


def format_command(result: Result, seeds: Sequence[int] = ()) -> str:
    """Return the command that reproduces `result`, with `seeds` in place of its own if given.

    The command assumes that the files of the task and the methods are in the working directory.
    """
    task = _format_task_argument(result.task, result.fingerprint)
    sample_options = ["--split", result.split] if result.split != "test" else []
    if result.limit:
        sample_options += ["--limit", str(result.limit)]
    if result.status == "ok" and not result.methods:
        return shlex.join(["eitbench", "score", "--task", task, "ANSWERS.npz", *sample_options])
    paths = {method.name: method.path for method in result.methods if method.path}
    entry = substitute_method_paths(result.entry, paths)
    arguments = ["eitbench", "run", "--task", task, "--method", entry]
    if result.preset:
        arguments += ["--preset", result.preset]
    if result.seed is not None:
        arguments += ["--seed", *map(str, seeds or [result.seed])]
    if result.fit_on:
        training_task = _format_task_argument(result.fit_on.task, result.fit_on.fingerprint)
        arguments += ["--fit-on", training_task]
    if result.custom and not (result.changes or result.fit_on):
        # An older file does not record which settings were overridden, so all are passed.
        methods = [
            method.replace_fields(overridden=tuple(method.settings)) for method in result.methods
        ]
        result = result.replace_fields(methods=methods)
    for override in result.changes:
        arguments += ["--set", override]
    return shlex.join(arguments + sample_options)


def substitute_method_paths(entry: str, paths_by_name: dict[str, str]) -> str:
    """Replace the method names in `entry` by their paths, and keep the variants."""
    return format_entry(
        EntryPart(paths_by_name.get(name, name), variants) for name, variants in parse_entry(entry)
    )


def _format_task_argument(name: str, fingerprint: str) -> str:
    """Return `name` if it resolves to this fingerprint, or else the task file's likely name."""
    with suppress(UsageError):
        if load_task(name).fingerprint == fingerprint:
            return name
    disambiguating_suffix = f"-{fingerprint[:SHORT_HASH_LENGTH]}"
    return f"{name.removesuffix(disambiguating_suffix)}.toml"
