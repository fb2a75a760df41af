"""The command line. Each command imports its own dependencies, so that listings start quickly."""

import atexit
import gc
import io
import os
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from eitbench import __version__
from eitbench.cli import browse, exchange, listing, measured, paper, run, submit
from eitbench.cli.options import expand_list_flags
from eitbench.errors import MethodFailed, UsageError

GC_ALLOCATION_THRESHOLD = 50_000  # Python's default of 700 slows down large imports
HELP_SECTIONS = {
    "Run the benchmark": ("run", "tasks", "methods", "results"),
    "Reconstruct your own measurements": ("reconstruct",),
    "Write and submit a method": ("new", "check", "submit", "verify", "publish"),
    "Exchange data and answers as files": ("export", "predict", "score"),
    "Report results": ("table", "plot", "site", "serve", "ui"),
    "Manage the workspace": ("data", "cache"),
}


class SectionedGroup(TyperGroup):
    """Lists the commands by `HELP_SECTIONS`, and shows flags without a value type."""

    def list_commands(self, context: Any) -> list[str]:
        """Return the command names in the order of their sections."""
        names = [name for section in HELP_SECTIONS.values() for name in section]
        return list(dict.fromkeys([*names, *self.commands]))

    def parse_args(self, context: Any, arguments: list[str]) -> list[str]:
        """Adjust the help before parsing, during which `--help` is printed."""
        for title, names in HELP_SECTIONS.items():
            for name in names:
                vars(self.commands[name])["rich_help_panel"] = title
        _hide_flag_types(self, context)
        return super().parse_args(context, arguments)


def _hide_flag_types(command: Any, context: Any) -> None:
    """Typer would print `--version <bool>`, although a flag takes no value."""
    for parameter in command.get_params(context):
        if getattr(parameter, "is_flag", False):
            parameter.metavar = ""
    for subcommand in getattr(command, "commands", {}).values():
        _hide_flag_types(subcommand, context)


app = typer.Typer(
    cls=SectionedGroup, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
for module in run, listing, exchange, submit, paper, browse, measured:
    app.add_typer(module.app)


@app.callback(invoke_without_command=True)
def _handle_global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """A benchmark for electrical impedance tomography from sparse measurements."""
    if version:
        print(__version__)
        raise typer.Exit


def _configure_output_encoding() -> None:
    """Write redirected output as UTF-8, and escape what a chosen encoding cannot represent.

    On Windows, redirected output defaults to cp1252, which lacks characters such as σ.
    """
    for stream in sys.stdout, sys.stderr:
        if isinstance(stream, io.TextIOWrapper):
            keeps_encoding = stream.isatty() or os.environ.get("PYTHONIOENCODING")
            encoding = stream.encoding if keeps_encoding else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def main() -> None:
    """Run the command in `sys.argv`. Exit with 1 if a method fails, and 2 for invalid input."""
    gc.set_threshold(GC_ALLOCATION_THRESHOLD)
    atexit.register(gc.freeze)  # skips a final collection over all of torch's objects
    _configure_output_encoding()
    warnings.formatwarning = lambda message, *location, **options: f"warning: {message}\n"
    try:
        app(expand_list_flags(sys.argv[1:]), prog_name="eitbench")
    except (UsageError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except MethodFailed as failure:  # its message is the method's traceback
        print(failure, file=sys.stderr)
        sys.exit(1)
