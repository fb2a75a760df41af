"""Labels the results of a hyperparameter sweep. Nothing heavy is imported here.

A result records which settings differed from the defaults when it ran, so the one result that used
the default value has no label of its own. Labels are therefore derived from the recorded values of
all results that are shown together, and do not depend on the current defaults.
"""

from collections import defaultdict
from collections.abc import Sequence

from eitbench.results.schema import Result, format_override


def get_sweep_labels(results: Sequence[Result]) -> list[list[str]]:
    """Return for each result the swept settings that it left at their default values.

    Results of one task, entry, preset and split form a sweep. A setting is swept if any of them
    overrides it, or if its value differs between them.

    Returns:
        For each of `results`, labels `METHOD.SETTING=VALUE`. They complement `Result.changes`.
    """
    sweeps = defaultdict(list)
    for result in results:
        sweeps[_get_sweep_key(result)].append(result)
    swept_settings = {key: _find_swept_settings(sweep) for key, sweep in sweeps.items()}
    return [
        [
            label
            for setting, label in _format_settings(result).items()
            if setting in swept_settings[_get_sweep_key(result)] and label not in result.changes
        ]
        for result in results
    ]


def _get_sweep_key(result: Result) -> tuple[str | None, ...]:
    return result.task, result.entry, result.preset, result.split


def _find_swept_settings(sweep: list[Result]) -> set[str]:
    labels = defaultdict(set)
    for result in sweep:
        for setting, label in _format_settings(result).items():
            labels[setting].add(label)
    overridden = {setting for result in sweep for setting in result.settings}
    return overridden | {setting for setting in labels if len(labels[setting]) > 1}


def _format_settings(result: Result) -> dict[str, str]:
    """Map each `METHOD.SETTING` to the argument of `--set` that gives its recorded value."""
    values = {
        f"{method.name}.{name}": value
        for method in result.methods
        for name, value in method.numerical_settings.items()
    }
    return {setting: format_override(setting, value) for setting, value in values.items()}
