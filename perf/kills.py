"""Kills a driver at twenty random times and checks its recovery.

Usage: python -m perf.kills
"""

import contextlib
import random
import tempfile
from pathlib import Path

from tests.support.kills import check_recovery_from_kills
from tests.support.tasks import TINY_TASK_TOML

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        Path("tiny.toml").write_text(TINY_TASK_TOML)
        check_recovery_from_kills(20, random.Random(1))
    print("20 kills: no damaged result, no duplicate MLflow run, and the same scores")
