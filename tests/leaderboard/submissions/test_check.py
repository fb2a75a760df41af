"""`eitbench check` finds each kind of defect in a method."""

from pathlib import Path

import pytest

from eitbench.leaderboard.submissions.check import check_method
from eitbench.leaderboard.submissions.new import create_method_file
from tests.support.files import write_method, write_text

RETURN = "def reconstruct(self, observed):\n    ones = super().reconstruct(observed)\n    return "
FIT = "def fit(self, train, context): "


def test_check_method_passes_completer_template():
    path = create_method_file("fill", is_completer=True)
    assert [outcome.error for outcome in check_method(str(path))] == [None] * 6


@pytest.mark.parametrize(
    ("body", "description", "message"),
    [
        ("import absent_library", "imports", "No module named 'absent_library'"),
        (FIT + "self.file = (line for line in ())", "fits", "picklable"),
        (RETURN + "ones[:, 0]", "shape", "(batch, 128, 128)"),
        (RETURN + "ones * observed.normalised.log()", "finite", "clamped_log"),
        (RETURN + "ones * torch.tensor([*os.urandom(128)])", "same seed", "context.seed"),
        (
            "deterministic = True\n" + RETURN + "observed.randn(128, 128)",
            "same seed",
            "remove `deterministic`",
        ),
        (RETURN + "torch.rand_like(ones)", "order", "observed.generators"),
        (RETURN + "ones * observed.normalised.max()", "batch", "statistics over the batch"),
        (FIT + "Base.level = 2\n" + RETURN + "ones * Base.level", "worker", "on self"),
        (FIT + "open('tiny.toml').read()", "worker", "tiny.toml, which is not one of its own"),
        (FIT + "open(TASK_PATH).read()", "worker", "tiny.toml, which is not one of its own"),
    ],
    ids=range(11),
)
def test_check_method_reports_defect_with_remedy(body, description, message):
    head = f"TASK_PATH = {str(Path('tiny.toml').resolve())!r}"
    *passed, failed = check_method(write_method("faulty", body, head), "tiny.toml")
    assert not any(outcome.error for outcome in passed)
    assert description in failed.description and message in failed.remedy + failed.error


def test_check_method_allows_own_data_files_and_temporary_files():
    body = """
    def fit(self, train, context):
        open(os.path.dirname(__file__) + "/weights.txt").read()
        open("scratch.txt", "w").close()
        open("scratch.txt").read()
    """
    write_text("mine/weights.txt", "1")
    write_method("mine", body, file="mine/mine.py")
    assert [outcome.error for outcome in check_method("./mine", "tiny.toml")] == [None] * 6
