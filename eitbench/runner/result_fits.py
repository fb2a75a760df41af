"""Keeps and finds the fits behind a workspace's results, which `predict` and `plot` use.

A fit that depends on user code is not determined by its key: the next command replaces it. So each
result keeps its own link to such a fit.
"""

from contextlib import suppress
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.io.files import compute_digest
from eitbench.results.schema import Result
from eitbench.results.store import read_result
from eitbench.runner.command_cache import CommandCache
from eitbench.runner.planning.graph import Step
from eitbench.runner.steps.cache import Cache


def link_result_fits(cache: CommandCache, result: Result, fits: list[Step]) -> None:
    """Keep those of `fits` that the shared cache does not keep, as the fits behind `result`."""
    for fit in fits:
        if cache.is_shared(fit.key):
            cache.discard(_get_link_key(result, fit))
        else:
            cache.link(fit.key, _get_link_key(result, fit))


def find_result_fits(workspace: Path, template: Result, fits: list[Step]) -> dict[Step, str]:
    """Return the cache key of each of `fits` that a result like `template` has kept."""
    result, cache = _find_result(workspace / "results" / template.task, template), Cache(workspace)
    keys = {fit: _get_link_key(result, fit) for fit in fits} if result else {}
    return {fit: key for fit, key in keys.items() if key in cache}


def _find_result(directory: Path, template: Result) -> Result | None:
    """Return a result that differs from `template` at most in its split and its limit.

    The same split is preferred, then a result without a limit, and then the newest.
    """
    candidates = []
    for path in directory.glob(f"{template.stem.partition('.')[0]}.*json"):
        with suppress(UsageError):
            result = read_result(path)
            if result.status == "ok" and _get_identity(result) == _get_identity(template):
                candidates.append(result)
    return max(
        candidates,
        key=lambda result: (
            result.split == template.split,
            result.limit is None,
            result.provenance.created,
        ),
        default=None,
    )


def _get_identity(result: Result) -> tuple[object, ...]:
    methods = [(method.hash, method.settings) for method in result.methods]
    return result.fingerprint, result.entry, result.preset, result.seed, result.fit_on, methods


def _get_link_key(result: Result, fit: Step) -> str:
    return f"result/{compute_digest(result.task, result.stem, fit.key)}"
