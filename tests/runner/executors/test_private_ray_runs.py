"""Runs on the private Ray: network traffic, process isolation and fault recovery."""

import ipaddress
import os
import random
import re
import shutil
import signal
import subprocess
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import eitbench
from tests.support.commands import build_command, run_cli, run_cli_json, run_serial, wait_until
from tests.support.files import write_method
from tests.support.kills import check_recovery_from_kills, has_exited
from tests.support.stores import list_mlflow_runs

pytestmark = pytest.mark.ray
RUN_TINY = "run", "--task", "tiny.toml"
STRACE = "strace -f --seccomp-bpf -qq -o calls -e trace=bind,connect,sendto,sendmsg,sendmmsg -s 0"
#: Matches the system call, the port and the IP address in a line of strace's output.
SOCKET_CALL = re.compile(
    r'(\w+)\(.*?sin6?_port=htons\((\d+)\).*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
)


def can_trace_in_namespace():
    has_tools = all(map(shutil.which, ["strace", "unshare", "ip"]))
    return has_tools and subprocess.run(["unshare", "-rn", "true"]).returncode == 0


@pytest.mark.skipif(not can_trace_in_namespace(), reason="needs strace, iproute2 and namespaces")
def test_default_run_uses_only_loopback():
    """The network namespace has only loopback, so that a regression cannot reach another host."""
    # MLflow disables its telemetry when it detects CI or pytest, so their variables are removed.
    environment = {"PATH": os.environ["PATH"], "HOME": str(Path("home").resolve())}
    Path("home").mkdir()
    prefix = ["unshare", "-rn", "sh", "-c", f'ip link set lo up && exec {STRACE} "$@"', "sh"]
    arguments = [*prefix, *build_command(*RUN_TINY)]
    process = subprocess.run(
        arguments, env=environment, check=True, capture_output=True, timeout=280
    )
    assert b"cannot start" not in process.stderr

    calls = set(SOCKET_CALL.findall(Path("calls").read_text()))
    assert {"bind", "connect"} <= {name for name, _, _ in calls}
    for name, port, host in calls:
        address = ipaddress.ip_address(host)
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback, (name, port, host)
        assert port != "53", "the run made a DNS query"
    assert list(Path("home").iterdir()) == []
    assert {path.name for path in Path().iterdir()} == {".eitbench", "calls", "home", "tiny.toml"}

    runs = list_mlflow_runs()
    for result in eitbench.load_results():
        (logged,) = (logged for logged in runs if logged.data.params["entry"] == result.entry)
        assert logged.data.metrics.items() >= result.metrics.items()


def test_run_confines_hang_crash_and_exception_to_their_entry():
    log_attempt = f"""def fit(self, train, context):
    open({str(Path("attempts").resolve())!r}, "a").write(self.name + " ")
    """
    methods_by_cause = {
        "timed out after 8 seconds": write_method("hangs", log_attempt + "time.sleep(600)"),
        "crashed": write_method("crashes", log_attempt + "os.kill(os.getpid(), 9)"),
        "allocate": write_method("greedy", log_attempt + "torch.ones(10**15)"),
        "ZeroDivisionError": write_method("raises", log_attempt + "1 / 0"),
    }
    options = "--no-tracking", "--timeout", 8, "--method", *methods_by_cause.values(), "mean"
    *failed_rows, mean_row = run_cli_json(*RUN_TINY, *options, status=1)
    (expected,) = run_serial("mean", workspace="serial")
    assert mean_row["metrics"] == pytest.approx(expected.metrics, abs=1e-6)
    for row, cause in zip(failed_rows, methods_by_cause, strict=True):
        assert cause in row["reason"]
    attempt_counts = Counter(Path("attempts").read_text().split())
    assert attempt_counts == {"crashes": 3, "greedy": 1, "hangs": 1, "raises": 1}


def test_run_leaves_no_process_after_ctrl_c_and_resumes_fit():
    body = """
    def fit(self, train, context):
        if context.checkpoint is None:
            context.log(1, loss=0.5)
            context.save_checkpoint("halfway")
            time.sleep(600)
    """
    arguments = *RUN_TINY, "--no-tracking", "--method", write_method("slow", body)
    with subprocess.Popen(build_command(*arguments), stderr=subprocess.DEVNULL) as driver:
        wait_until(lambda: list(Path(".eitbench/cache").glob("checkpoint/*.zip")))
        descendants = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(signal.SIGINT)
    assert driver.returncode == 130
    wait_until(lambda: all(map(has_exited, descendants)), 20)
    assert "resuming the interrupted fit" in run_cli(*arguments).stderr
    assert eitbench.load_results()[0].methods[0].curves == {"loss": [(1, 0.5)]}
    assert not list(Path(".eitbench/cache").glob("checkpoint/*"))


def test_run_recovers_from_sigkill_without_losses_or_duplicates():
    check_recovery_from_kills(2, random.Random(0))


def test_run_shares_workspace_with_concurrent_run():
    arguments = build_command(*RUN_TINY, "--serial")
    drivers = [subprocess.Popen(arguments, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [driver.wait(200) for driver in drivers] == [0, 0]
    assert sorted(logged.data.params["entry"] for logged in list_mlflow_runs()) == [
        "gaussian",
        "mean",
    ]
    assert [result.cached for result in run_serial()] == [True, True]


def test_run_function_stops_ray_and_rejects_infeasible_request():
    start_time = time.monotonic()
    with pytest.raises(eitbench.UsageError, match="no node can offer 512 CPU"):
        run_serial("mean", serial=False, threads=512)
    assert time.monotonic() - start_time < 60
    assert run_serial("mean", serial=False)[0].status == "ok"
    assert not {child.name() for child in psutil.Process().children()} & {"raylet", "gcs_server"}


def test_run_isolates_each_method_in_process_that_may_start_subprocesses():
    header = """
    import joblib, multiprocessing, subprocess
    def square(number): return number ** 2
    """
    body = """
    def fit(self, train, context):
        subprocess.run(["echo", "no JSON"])
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            context.log(0, pool=sum(pool.map(square, [1, 2])))
        jobs = joblib.Parallel(2)(joblib.delayed(square)(number) for number in (3, 4))
        context.log(0, joblib=sum(jobs))
    """
    patching = write_method("patches", "", "torch.Tensor.mean = torch.Tensor.norm = None")
    parallel = write_method("parallel", body, header)
    methods = "--method", patching, parallel, "mean"
    rows = run_cli_json(*RUN_TINY, "--no-tracking", "--cores", 1, *methods)
    expected = run_serial("background", "mean", workspace="serial")
    assert [row["metrics"] for row in rows[1:]] == [result.metrics for result in expected]
    (result,) = (result for result in eitbench.load_results() if result.entry == "parallel")
    assert result.methods[0].curves == {"pool": [(0, 5)], "joblib": [(0, 25)]}
