"""The cache on disk: its keys, corruption, a full disk and pruning."""

import errno
import json
from pathlib import Path

import pytest

from eitbench.runner.planning import package_hash
from eitbench.runner.request import plan_run
from eitbench.runner.steps.cache import Cache
from eitbench.tasks.specs import Phantoms
from tests.support.commands import invoke_cli, run_serial
from tests.support.files import write_text
from tests.support.tasks import make_small_task


def run_cache_command(*options):
    return json.loads(invoke_cli("cache", *options, "--json"))


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: content[: len(content) // 2],
        lambda content: content[:400] + bytes(8 * [7]) + content[408:],
        lambda content: b"",
    ],
    ids=["truncated", "overwritten_kinds", "empty"],
)
def test_run_recomputes_corrupt_cache_files(corrupt):
    (before,) = run_serial("gaussian-completion+gaussian")
    for path in [*Path(".eitbench/cache").glob("*/*"), before.path]:
        path.write_bytes(corrupt(path.read_bytes()))
    (after,) = run_serial("gaussian-completion+gaussian")
    assert (after.cached, after.samples) == (False, before.samples)


def test_run_continues_after_full_disk(monkeypatch):
    replace, written_kinds = Path.replace, []

    def replace_until_full(path, target):
        if target.parent.name == "score":
            raise OSError(errno.ENOSPC, "No space left on device")
        written_kinds.append(target.parent.name)
        return replace(path, target)

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match="No space left on device; free some"),
    ):
        patch.setattr(Path, "replace", replace_until_full)
        run_serial("mean")
    assert "fit" in written_kinds and not list(Path().rglob("*.partial"))
    assert [step.kind for step in plan_run("tiny.toml", "mean").steps] == ["score"]
    assert run_serial("mean")[0].status == "ok"


def test_cache_keeps_only_samples_and_fits_and_prune_keeps_results():
    run_serial("mean")
    assert {row["kind"] for row in run_cache_command()} == {"data", "fit"}
    assert Cache(Path(".eitbench")).prune(older_than_days=1) == 0
    assert "data" not in {row["kind"] for row in run_cache_command("--prune", "--kind", "data")}
    assert run_cache_command("--prune") == []
    assert run_serial("mean")[0].cached


def test_split_hash_follows_changed_default():
    class LaterPhantoms(Phantoms):
        radius: tuple[float, float] = 0.1, 0.2

    dataset = make_small_task("disks-full").dataset
    later = dataset.model_copy(update={"phantoms": LaterPhantoms(family="disks")})
    assert later.phantoms.dump_non_default_fields() == dataset.phantoms.dump_non_default_fields()
    assert later.hash_split("test") != dataset.hash_split("test")


def test_package_hash_follows_code_data_and_library_versions(monkeypatch):
    monkeypatch.setattr(package_hash, "PACKAGE_DIRECTORY", Path("package"))
    compute_hash = package_hash.compute_package_hash.__wrapped__
    hashes = [compute_hash()]
    for name, text in ("a.py", "A = 1"), ("a.py", "A = 2"), ("domain/mesh.npz", "nodes"):
        write_text(f"package/{name}", text)
        hashes.append(compute_hash())
    monkeypatch.setattr(package_hash, "get_numerical_versions", lambda: {"torch": "0"})
    hashes.append(compute_hash())
    (
        write_text("package/__pycache__/a.pyc", ""),
        write_text("package/bundled/methods/mean/mean.py", ""),
    )
    assert len(set(hashes)) == len(hashes) and compute_hash() == hashes[-1]


def test_step_keys_follow_package_hash_and_methods_library_versions(monkeypatch):
    def get_keys():
        return {step.key for step in plan_run("tiny.toml", "gaussian").steps}

    original_keys = get_keys()
    monkeypatch.setattr("eitbench.loading.source.get_library_versions", lambda names: {"a": "1"})
    assert {key.partition("/")[0] for key in get_keys() & original_keys} == {"data", "observe"}
    monkeypatch.setattr("eitbench.runner.planning.planner.compute_package_hash", lambda: "edited")
    assert not get_keys() & original_keys
