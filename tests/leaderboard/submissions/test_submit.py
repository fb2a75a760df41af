"""`eitbench submit` accepts only a user's own, standard results."""

from pathlib import Path

import numpy as np
import pytest

from eitbench import UsageError
from eitbench.leaderboard.submissions.submit import submit_results
from eitbench.results.store import save_result
from tests.leaderboard.submissions.conftest import RESULTS, TASK
from tests.support.boards import make_result
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_method

pytestmark = pytest.mark.usefixtures("small_checkout")
ABOUT = {"authors": "A", "no_code": True}
WORKSPACE_RESULTS = Path(".eitbench/results")


def test_submit_rejects_partial_and_custom_results():
    method = write_method("mine", "")
    run_serial(method, task=TASK, limit=2)
    run_serial(method, task="tiny.toml")
    for task, message in (TASK, "partial"), ("tiny", r"custom result \(tiny is not a published"):
        with pytest.raises(UsageError, match=message):
            submit_results(["mine"], ABOUT, Path(), [task])


def test_submit_rejects_invalid_url_and_file_of_other_authors():
    make_result(WORKSPACE_RESULTS, "mine", 0.3)
    with pytest.raises(UsageError, match="code: String should match"):
        submit_results(["mine"], {"authors": "A", "code": "javascript:alert(1)"}, Path())
    assert not list(RESULTS.iterdir())
    submit_results(["mine"], ABOUT, Path())
    with pytest.raises(UsageError, match="another submission, by A"):
        submit_results(["mine"], ABOUT | {"authors": "B"}, Path())


@pytest.mark.parametrize("entry", ["gaussian", "gaussian-completion+mean"])
@pytest.mark.parametrize("options", [["--no-code"], ["--replace"]])
def test_submit_rejects_entry_of_only_built_in_methods(entry, options):
    run_serial(entry, task=TASK)
    with pytest.raises(UsageError, match="has only built-in methods"):
        invoke_cli("submit", entry, "--authors", "Me", *options)
    assert not list(RESULTS.iterdir())


def test_submit_rejects_variant_of_built_in_method():
    make_result(WORKSPACE_RESULTS, "d-bar:exp", 0.3)
    with pytest.raises(UsageError, match="has only built-in methods"):
        submit_results(["d-bar:exp"], ABOUT, Path())


def test_submit_accepts_pipeline_with_user_method_only_at_installed_version():
    (result,) = run_serial(f"gaussian-completion+{write_method('mine', '')}", task=TASK)
    assert len(submit_results([result.entry], ABOUT, Path())) == 1
    completer, reconstructor = result.methods
    methods = [completer.replace_fields(version=7), reconstructor]
    save_result(WORKSPACE_RESULTS, result.replace_fields(methods=methods))
    with pytest.raises(UsageError, match="version 7 of gaussian-completion, but version 1"):
        submit_results([result.entry], ABOUT, Path())


def test_submit_does_not_replace_its_input():
    path = make_result(RESULTS, "mine", 0.3).path
    content = path.read_bytes()
    with pytest.raises(UsageError, match="would replace the input file"):
        submit_results(["mine"], ABOUT, Path(), workspace=Path("leaderboard"), replace=True)
    assert path.read_bytes() == content


def test_submit_accepts_answers_made_outside_python():
    np.savez("answer.npz", image=np.ones((30, 196)))
    with pytest.warns(UserWarning, match="has no `task_fingerprint`"):
        invoke_cli("score", "--task", TASK, "answer.npz", "--name", "from-julia")
    with pytest.warns(UserWarning, match="shown as having no code"):
        invoke_cli("submit", "from-julia", "--authors", "A")
    assert "1 valid, 0 invalid" in invoke_cli("verify")
