"""The private Ray: the resources that it claims, its cleanup, and the fallback without it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

from eitbench.errors import UsageError
from eitbench.runner.executors.ray_session import PrivateRayError, ray_session
from eitbench.runtime.machine import get_available_memory
from tests.support.commands import build_command, run_serial, wait_until
from tests.support.files import write_method, write_text
from tests.support.kills import has_exited

MB = 1 << 20


@pytest.fixture
def single_core_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    yield
    os.sched_setaffinity(0, cores)


@pytest.mark.ray
def test_private_ray_claims_only_usable_resources(single_core_affinity, monkeypatch):
    ray_directory = Path("a directory whose name is too long for a socket " * 2).resolve()
    monkeypatch.setenv("RAY_TMPDIR", str(ray_directory))
    monkeypatch.setenv("RAY_ADDRESS", "local")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    earlier_processes = set(psutil.Process().children(recursive=True))
    with pytest.warns(UserWarning, match="counts 2 GPU but cannot use"), ray_session(None, None):
        import ray

        resources = ray.cluster_resources()
        assert (resources["CPU"], resources.get("GPU")) == (1, None)
        assert resources["memory"] == pytest.approx(get_available_memory() - 512 * MB, rel=0.25)
        assert ray.get(ray.remote(lambda: 6 * 7).remote()) == 42
        assert list(ray_directory.glob("*/session_latest/logs/raylet.out"))
        processes = set(psutil.Process().children(recursive=True)) - earlier_processes
        scripts = {Path(word).name for process in processes for word in process.cmdline()[:3]}
        assert "log_monitor.py" in scripts and scripts.isdisjoint({"dashboard.py", "monitor.py"})
    assert list(ray_directory.iterdir()) == []


@pytest.mark.ray
def test_private_ray_places_simulation_on_declared_gpu_and_falls_back_to_cpu(monkeypatch):
    """The node declares a GPU on which the workers' torch cannot run a kernel."""
    from eitbench.runner.executors import ray_executor, ray_private

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "GPU-none")
    monkeypatch.setattr(ray_private, "_count_gpus", lambda: 1)
    start_step, gpu_fractions = ray_executor.RayExecutor.start, []

    def record_request(executor, step, *arguments):
        start_step(executor, step, *arguments)
        if step.kind == "observe":
            gpu_fractions.append(list(executor._tasks.values())[-1].request.gpus)

    monkeypatch.setattr(ray_executor.RayExecutor, "start", record_request)
    with pytest.warns(UserWarning, match="cannot run a kernel on it.*continues without that GPU"):
        (result,) = run_serial("mean", serial=False)
    assert gpu_fractions == [0.125, 0]
    assert result.metrics == run_serial("mean", workspace="serial")[0].metrics


@pytest.mark.ray
def test_driver_killed_by_ray_prints_advice_and_leaves_no_process():
    pid_file = Path("pid").resolve()
    body = f"def fit(self, *_): print(os.getpid(), file=open('{pid_file}', 'w')); time.sleep(600)"
    arguments = "--task", "tiny.toml", "--no-tracking", "--method", write_method("slow", body)
    with (
        Path("log").open("w") as log,
        subprocess.Popen(build_command("run", *arguments), stderr=log) as driver,
    ):
        try:
            wait_until(lambda: pid_file.exists() and pid_file.read_text())
            _, preload_server, parent, *_ = psutil.Process(int(pid_file.read_text())).parents()
            assert parent.pid == driver.pid
            assert "preload_server" in " ".join(preload_server.cmdline())
            descendants = parent.children(recursive=True)
            (raylet,) = (child for child in parent.children() if child.name() == "raylet")
            raylet.terminate()
            driver.wait(60)
        finally:
            driver.kill()
    wait_until(lambda: all(map(has_exited, descendants)), 20)
    assert "repeat the command" in Path("log").read_text().splitlines()[-1]


def test_ray_session_rejects_unusable_directory(monkeypatch):
    monkeypatch.setenv("RAY_TMPDIR", str(write_text("file", "") / "below"))
    unwritable = pytest.raises(PrivateRayError, match=r"cannot write in .*RAY_TMPDIR")
    with unwritable, ray_session(None, None):
        pass
    monkeypatch.setenv("RAY_TMPDIR", "full")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=MB))
    full = pytest.raises(PrivateRayError, match=r"MB free in .*full.*RAY_TMPDIR")
    with full, ray_session(None, None):
        pass


def remove_fork(monkeypatch):
    monkeypatch.delattr(os, "fork")


def uninstall_ray(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, "eitbench.runner.executors.ray_private", raising=False)


def remove_dashboard_hook(monkeypatch):
    """As in a later release of Ray. `ray.init` is removed too, so that it cannot be reached."""
    monkeypatch.delattr("ray.init")
    monkeypatch.delattr("ray._private.node.Node.start_api_server")


def fail_ray_init(monkeypatch):
    def raise_timeout(**options):
        raise Exception("The current node timed out during startup")

    monkeypatch.setattr("ray.init", raise_timeout)


@pytest.mark.parametrize(
    "break_ray, expected_cause",
    [
        (remove_fork, "os.fork"),
        (uninstall_ray, "import of ray"),
        (remove_dashboard_hook, "start_api_server"),
        (fail_ray_init, "timed out during startup"),
    ],
)
def test_run_continues_serially_if_private_ray_cannot_start(
    monkeypatch, capsys, break_ray, expected_cause
):
    break_ray(monkeypatch)
    with pytest.raises(UsageError, match="--timeout needs Ray"):
        run_serial("mean", serial=False, timeout=60)
    (result,) = run_serial("mean", serial=False, quiet=False, cores=1)
    assert result.status == "ok"
    (message,) = (line for line in capsys.readouterr().err.splitlines() if "cannot start" in line)
    assert expected_cause in message and "continues in this process" in message


@pytest.mark.parametrize(
    "cgroup_line, mount_point, limit_file, unlimited, usage_template",
    [
        ("0::/job/step", "", "memory.max", "max", "anon {}\nshmem {}\nfile {}"),
        (
            "4:memory:/job/step",
            "memory",
            "memory.limit_in_bytes",
            str(2**63 - 4096),
            "total_rss {}\ntotal_shmem {}\ntotal_cache {}",
        ),
    ],
)
def test_get_available_memory_respects_batch_job_limit(
    tmp_path, cgroup_line, mount_point, limit_file, unlimited, usage_template
):
    write_text("proc/self/cgroup", f"3:cpuset:/\n{cgroup_line}\n")
    job_group = Path("sys/fs/cgroup", mount_point, "job")
    for group, limit in (job_group, str(100 * MB)), (job_group / "step", unlimited):
        write_text(group / limit_file, limit)
        write_text(group / "memory.stat", usage_template.format(30 * MB, 10 * MB, 50 * MB))
    assert get_available_memory(tmp_path) == 60 * MB
