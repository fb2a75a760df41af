"""The tag by which an MLflow run is matched to a result."""

from eitbench.io.files import compute_digest
from eitbench.results.schema import Result

ID_TAG = "eitbench.id"


def compute_result_id(result: Result) -> str:
    """Return the tag's value. It covers the scores, which user code can change at an equal key."""
    return compute_digest(result.key, result.stem, result.status, result.metrics)


def list_matching_ids(result: Result) -> list[str]:
    """Return the values that identify `result`. Version 0.1 wrote the tag without the scores."""
    return [compute_result_id(result), compute_digest(result.key, result.stem, result.status)]
