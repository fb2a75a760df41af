"""Compares the scores, methods and cost that a result file claims with those of a rerun."""

from collections.abc import Iterator

import numpy as np

from eitbench.results.command import format_command
from eitbench.results.schema import MethodRecord, Result

# Relative tolerances of a metric's mean. Other hardware rounds differently, and the trajectory of
# a stochastic fit then diverges.
DETERMINISTIC_TOLERANCE, STOCHASTIC_TOLERANCE = 0.005, 0.05
ABSOLUTE_TOLERANCE = 1e-6
SAMPLE_TOLERANCE_FACTOR = 4  # per-sample values vary more than their mean
MAX_CPU_TIME_RATIO = 10  # between two processors
CPU_TIME_TOLERANCE_SECONDS = 10
MAX_SOLVE_COUNT_RATIO = 2  # a stopping criterion may be met at another iteration


def find_discrepancies(claim: Result, rerun: Result) -> Iterator[str]:
    """Yield a message for each statement in `claim` that `rerun` contradicts."""
    yield from _compare_scores(claim, rerun)
    yield from _compare_entries(claim, rerun)
    yield from _compare_costs(claim, rerun)


def _compare_scores(claim: Result, rerun: Result) -> Iterator[str]:
    # The CRPS of a point estimate equals its MAE, so such a file may omit it.
    optional = set() if "spread_ratio" in rerun.metrics else {"crps"}
    if unmatched := sorted((claim.metrics.keys() ^ rerun.metrics.keys()) - optional):
        yield f"only one of the file and the rerun has {', '.join(unmatched)}"
    is_stochastic = rerun.seed is not None
    relative_tolerance = STOCHASTIC_TOLERANCE if is_stochastic else DETERMINISTIC_TOLERANCE
    for name in [name for name in claim.metrics if name in rerun.metrics]:
        claimed, actual = np.array(claim.samples[name]), np.array(rerun.samples[name])
        if is_stochastic:  # only the distribution of the values is reproducible
            claimed, actual = np.sort(claimed), np.sort(actual)
        tolerance = relative_tolerance * np.abs(actual).mean() + ABSOLUTE_TOLERANCE
        if abs(claim.metrics[name] - rerun.metrics[name]) > tolerance:
            yield f"{name} is {rerun.metrics[name]:.4g}, not the claimed {claim.metrics[name]:.4g}"
        elif np.abs(claimed - actual).mean() > SAMPLE_TOLERANCE_FACTOR * tolerance:
            yield f"the per-sample values of {name} differ from those of the rerun"


def _compare_entries(claim: Result, rerun: Result) -> Iterator[str]:
    if (claim.preset, claim.seed) != (rerun.preset, rerun.seed):
        yield f"the preset or seed differs: the rerun is named {rerun.stem}, not {claim.stem}"
    if claim.command not in (None, format_command(claim)):
        yield f"the command is `{format_command(claim)}`, not the claimed `{claim.command}`"
    names = [method.name for method in rerun.methods]
    if [method.name for method in claim.methods] != names:
        yield f"the file does not list the entry's methods: {', '.join(names)}"
        return
    for claimed, actual in zip(claim.methods, rerun.methods, strict=True):
        yield from _compare_methods(claimed, actual)


def _compare_methods(claimed: MethodRecord, actual: MethodRecord) -> Iterator[str]:
    fields: dict[str, tuple[object, object]]
    is_built_in = actual.files is None
    if is_built_in:
        # The wording of a summary or a caveat may change within one version.
        fields = {
            "version": (claimed.version, actual.version),
            "caveat count": (len(claimed.caveats), len(actual.caveats)),
        }
    else:
        fields = {
            "source hash": (claimed.hash, actual.hash),
            "caveats": (claimed.caveats, actual.caveats),
            "summary": (claimed.summary, actual.summary),
        }
        if claimed.version is not None:
            fields["version"] = claimed.version, actual.version
    for field, (claimed_value, actual_value) in fields.items():
        if claimed_value != actual_value:
            yield f"{actual.name} has the {field} {actual_value!r}, not {claimed_value!r}"
    if claimed.numerical_settings != actual.numerical_settings:
        names = _list_unequal_keys(claimed.numerical_settings, actual.numerical_settings)
        yield f"{actual.name} has other settings than the claimed ones: {', '.join(names)}"


def _list_unequal_keys(first: dict, second: dict) -> list[str]:
    unequal = {key for key in first.keys() & second.keys() if first[key] != second[key]}
    return sorted(unequal | (first.keys() ^ second.keys()))


def _compare_costs(claim: Result, rerun: Result) -> Iterator[str]:
    claimed, actual = claim.cost, rerun.cost
    assert actual is not None
    if claimed is None:
        yield "the file states no cost"
        return
    if claimed.parameters != actual.parameters:
        yield f"the rerun has {actual.parameters} parameters, not {claimed.parameters}"
    if actual.forward_solves > MAX_SOLVE_COUNT_RATIO * claimed.forward_solves:
        yield (
            f"the rerun takes {actual.forward_solves} forward solves, not {claimed.forward_solves}"
        )
    if claim.provenance.gpu != rerun.provenance.gpu:
        return  # CPU times with and without a GPU are not comparable
    claimed_seconds, actual_seconds = claim.scaled_seconds, rerun.scaled_seconds
    if claimed_seconds is None or actual_seconds is None:
        claimed_seconds, actual_seconds = claimed.cpu_seconds, actual.cpu_seconds
    if actual_seconds > MAX_CPU_TIME_RATIO * claimed_seconds + CPU_TIME_TOLERANCE_SECONDS:
        yield f"the rerun takes {actual_seconds:.0f} core-seconds, not {claimed_seconds:.3g}"
