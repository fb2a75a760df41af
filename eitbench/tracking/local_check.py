"""Checks whether the local store is up to date, without the seconds that importing MLflow takes."""

import sqlite3
from collections import defaultdict
from contextlib import closing, suppress

from eitbench.errors import UsageError
from eitbench.io.files import list_result_files
from eitbench.results.store import read_result
from eitbench.tracking.destination import Destination
from eitbench.tracking.identity import ID_TAG, list_matching_ids

_LOGGED_RESULTS_QUERY = """
SELECT tags.value, experiments.name
FROM tags JOIN runs USING (run_uuid) JOIN experiments USING (experiment_id)
WHERE tags.key = ? AND (runs.status != 'RUNNING' OR runs.lifecycle_stage = 'deleted')
"""


def is_local_store_current(destination: Destination) -> bool:
    """Return whether the local store has a complete or deleted run for every result file."""
    experiments_by_id = defaultdict(list)
    read_only_uri = f"{destination.local_store.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(read_only_uri, uri=True)) as store:
        for result_id, experiment in store.execute(_LOGGED_RESULTS_QUERY, [ID_TAG]):
            experiments_by_id[result_id].append(experiment)
    for path in list_result_files(destination.workspace):
        with suppress(UsageError):  # a damaged file is never logged
            result = read_result(path)
            if not any(
                destination.matches_experiment(experiment, result.task)
                for result_id in list_matching_ids(result)
                for experiment in experiments_by_id[result_id]
            ):
                return False
    return True
