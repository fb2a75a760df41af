"""Lists the files that a command reads, so that its output cannot replace one of them."""

from contextlib import suppress
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.io.files import BUNDLED_DIRECTORY
from eitbench.loading.discovery import find_method
from eitbench.loading.source import Source
from eitbench.results.entry_names import parse_entry
from eitbench.tasks.catalog import load_suite, load_task


def list_entry_inputs(entry: str) -> list[Path]:
    """Return the files of the methods of `entry`, or its model file, without importing any."""
    paths = []
    for part in parse_entry(entry):
        path = Path(part.reference)
        if part.reference and (path.is_file() or any(path.glob("*.py"))):
            paths.append(path)
        # This adds the helper modules. It fails for a model file, and for an unknown name.
        with suppress(UsageError):
            paths += Source.read(find_method(part.reference)).paths
    return paths


def list_report_inputs(
    references: list[str], workspace: Path, suite: str | None = None
) -> list[Path]:
    """Return the files and directories that `table` or `plot` may read.

    Args:
        references: The tasks and entries of the command line, including forms such as `ENTRY@TASK`.
        workspace: The workspace, whose results and measured data are inputs.
        suite: A suite's name or file.
    """
    paths = [
        workspace / "results",
        workspace / "data",
        BUNDLED_DIRECTORY / "leaderboard",
        BUNDLED_DIRECTORY / "tasks",
    ]
    if suite:
        definition = load_suite(suite)
        paths += definition.input_files
        references = [*references, *(name for cell in definition.cells for name in cell)]
    # A path may itself contain an @, so each reference is also tried whole.
    for text in {text for reference in references for text in [reference, *reference.split("@")]}:
        if not text.lower().endswith(".toml"):
            paths += list_entry_inputs(text)
        elif Path(text).is_file():
            paths += load_task(text).input_files
    return paths
