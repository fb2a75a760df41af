from pathlib import Path

import pytest

from eitbench.leaderboard.submissions import publish, rerun
from eitbench.tasks import catalog
from tests.support.tasks import make_small_task

RESULTS, TASK = Path("leaderboard/results"), "disks-submatrix-15pct"


@pytest.fixture
def checkout():
    """Make the working directory a checkout without published results."""
    RESULTS.mkdir(parents=True)


@pytest.fixture
def small_checkout(checkout, monkeypatch):
    """Make a checkout in which the published `TASK` has few samples and a fixed holdout seed."""
    task = make_small_task(TASK).resized(test=30).replace_fields(name=TASK, custom=False)
    monkeypatch.setitem(catalog.get_published_tasks(), TASK, task)
    for module in rerun, publish:
        monkeypatch.setattr(module, "draw_holdout_seed", lambda: 987)
