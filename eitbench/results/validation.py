"""The validation of result files that `verify`, `submit` and the site share. It runs no code."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from eitbench.errors import UsageError
from eitbench.results import previews
from eitbench.results.schema import Result
from eitbench.results.store import get_result_path, read_result


def read_validated_result(path: Path) -> Result:
    """Read a result, and check that its path matches its content and its preview is valid."""
    result = read_result(path)
    expected = get_result_path(Path(), result)
    if path.resolve().parts[-2:] != expected.parts:
        raise UsageError(f"{path}: by its content, the file belongs at {expected.as_posix()}")
    previews.read_grey_levels(result)
    return result


def read_publishable_result(path: Path) -> Result:
    """Read a result, and check that it is a standard run on the whole test split."""
    result = read_validated_result(path)
    if result.status == "failed":
        raise UsageError(f"{path}: cannot publish a failed run")
    if result.split != "test":
        raise UsageError(
            f"{path}: cannot publish a result on the {result.split} split: score the test split"
        )
    if result.limit:
        raise UsageError(
            f"{path}: cannot publish a partial result ({result.limit} test samples): omit --limit"
        )
    if result.custom or result.definition:
        raise UsageError(f"{path}: cannot publish a custom result ({_describe_custom(result)})")
    return result


def read_published_result(path: Path) -> Result:
    """Read a publishable result, and check that it names its authors."""
    result = read_publishable_result(path)
    if result.about is None:
        raise UsageError(f"{path}: the result has no authors: add them with `eitbench submit`")
    return result


def find_submitted_files(paths: Sequence[Path]) -> Iterator[Path]:
    """Yield the files among or below `paths`, except the previews of results."""
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            is_preview = file.suffix == ".png" and file.with_suffix(".json").exists()
            if not file.is_dir() and not is_preview:
                yield file


def _describe_custom(result: Result) -> str:
    causes = []
    if result.definition:
        causes.append(f"{result.task} is not a published task")
    if result.changes:
        causes.append(f"overridden settings: {', '.join(result.changes)}")
    if result.fit_on:
        causes.append(f"fitted on {result.fit_on.task}")
    return "; ".join(causes) or f"its code or settings are not those of {result.entry}"
