import pytest
import torch
from hypothesis import settings

from tests.support.tasks import TINY_TASK_TOML

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _isolate_test(tmp_path, monkeypatch):
    """Run each test in a new directory outside the checkout that holds only `tiny.toml`."""
    monkeypatch.chdir(tmp_path)
    for name in "EITBENCH_WORKSPACE", "MLFLOW_TRACKING_URI":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("EITBENCH_SITE", "0")  # building it adds seconds to each `eitbench run`
    (tmp_path / "tiny.toml").write_text(TINY_TASK_TOML)
    monkeypatch.setattr("eitbench.runtime.user_code._has_executed", False)  # as in a new process
    torch.manual_seed(0)
