"""Option types that several commands share, and the parsing of list options and sweeps."""

from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Literal

from typer import Option

from eitbench.errors import UsageError

WorkspaceOption = Annotated[
    Path | None,
    Option(help="The directory of results and cache. Default: $EITBENCH_WORKSPACE, or .eitbench."),
]
JsonOption = Annotated[bool, Option("--json", help="Print only JSON on standard output.")]
LimitOption = Annotated[int | None, Option(help="Use only the first N samples.", metavar="N")]
TaskOption = Annotated[str, Option("--task", help="The name of a task, or its TOML file.")]
PresetOption = Annotated[str, Option(help="The training budget: quick, standard or paper.")]
ScoredSplitOption = Annotated[
    Literal["validation", "test"],
    Option(help="The split to score. Tune settings on validation, which is never ranked."),
]
FitOnOption = Annotated[
    str | None, Option(metavar="TASK", help="Fit on this task instead of the scored one.")
]
OverridesOption = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="METHOD.SETTING=VALUE",
        help="Override a setting. Give one setting several values for a sweep.",
    ),
]

MAX_SWEEP_SIZE = 10_000  # combinations of settings
_ENTRY_LIST_FLAGS = "--task", "--method", "--seed", "--set", "--metric", "--samples"
#: The flags that take several values, by command.
_LIST_FLAGS = {
    **dict.fromkeys(("run", "publish", "table"), _ENTRY_LIST_FLAGS),
    "plot": (*_ENTRY_LIST_FLAGS, "--title"),
    "reconstruct": ("--reference", "--drop-electrode"),
}


def expand_list_flags(arguments: list[str]) -> list[str]:
    """Rewrite `run --seed 0 1` as `run --seed 0 --seed 1`, the only form that Typer parses."""
    if not arguments or arguments[0] not in _LIST_FLAGS:
        return arguments
    expanded: list[str] = []
    current_flag = ""
    for argument in arguments:
        if argument.startswith("--"):
            current_flag = argument.partition("=")[0]
        elif current_flag in _LIST_FLAGS[arguments[0]] and expanded[-1] != current_flag:
            expanded.append(current_flag)
        expanded.append(argument)
    return expanded


def expand_sweep(overrides: list[str] | None) -> list[dict[str, str]]:
    """Return the Cartesian product of the values that `--set` gave to each setting."""
    values_by_key: dict[str, list[str]] = {}
    for override in dict.fromkeys(overrides or []):
        key, separator, value = override.partition("=")
        if not separator:
            raise UsageError(f"--set takes METHOD.SETTING=VALUE, not {override!r}")
        values_by_key.setdefault(key, []).append(value)
    if (size := prod(map(len, values_by_key.values()))) > MAX_SWEEP_SIZE:
        raise UsageError(
            f"a sweep is limited to {MAX_SWEEP_SIZE} combinations, not {size}: "
            "pass fewer values to --set"
        )
    combinations = product(*values_by_key.values())
    return [dict(zip(values_by_key, values, strict=True)) for values in combinations]
