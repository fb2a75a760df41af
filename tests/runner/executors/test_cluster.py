"""Runs on simulated hosts that share no disk. They are slow, so each checks several faults."""

import json
import re
import shutil
import time

import pytest

import eitbench
from tests.support.clusters import HOME, Driver, create_network, needs_namespaces, read_recipe
from tests.support.commands import run_serial
from tests.support.files import ROOT, write_method, write_text

pytestmark = [pytest.mark.ray, needs_namespaces]
RUN = "run", "--task", "tiny.toml", "--no-tracking", "--json"
RUN_ON_CLUSTER = *RUN, "--address", "head:6379"
WAITING_MESSAGE = "Asking the autoscaler"

#: Appends each training step to the file $STEPS, and hangs at step 4 if $STALL is set.
RESUMABLE_METHOD = """
def fit(self, train, context):
    first, self.level = context.checkpoint or (0, helper.START)
    for step in range(first, 6):
        with open(os.environ.get("STEPS", os.devnull), "a") as log:
            log.write(str(step))
        if step == 4 and "STALL" in os.environ:
            time.sleep(600)
        self.level += step / 100
        if step == 2:
            context.save_checkpoint((3, self.level))
def reconstruct(self, observed):
    return torch.full((len(observed), 128, 128), self.level)
"""


@pytest.fixture(scope="module")
def shared_network(tmp_path_factory):
    with create_network(tmp_path_factory.mktemp("hosts")) as hosts:
        head = hosts.add_host("head")
        head.start_ray("the head", "--num-cpus 0")
        yield hosts, head


@pytest.fixture
def head(shared_network):
    """A head node without CPUs. Each workspace has only an index.html, so no site is built."""
    _, head = shared_network
    for workspace in head.home / ".eitbench", head.home / "eitbench":
        shutil.rmtree(workspace, ignore_errors=True)
        write_text(workspace / "site" / "index.html", "")
    return head


@pytest.fixture
def add_host(shared_network):
    """A function that adds a host, which is powered off after the test."""
    hosts, _ = shared_network
    added_hosts = []

    def start_host(name, ray_flags=None, **environment):
        added_hosts.append(hosts.add_host(name, **environment))
        if ray_flags:
            added_hosts[-1].start_ray("each other node", ray_flags)
        return added_hosts[-1]

    yield start_host
    for host in added_hosts:
        host.power_off()


def read_error_line(driver):
    assert driver.read_output(status=2) == ""
    (line,) = (line for line in driver.stderr.splitlines() if line.startswith("error"))
    assert "Traceback" not in driver.stderr
    return line


def test_run_resumes_fit_after_only_worker_is_replaced(head, add_host):
    write_text("mine/start.txt", "1.25")
    helper_source = (
        "import pathlib\nSTART = float(pathlib.Path(__file__).with_name('start.txt').read_text())"
    )
    write_text("mine/helper.py", helper_source)
    write_method("walk", RESUMABLE_METHOD, "import helper", "mine/main.py")
    shutil.copytree("mine", head.home / "mine")
    steps_file = f"{HOME}/steps"

    driver = head.start_eitbench(*RUN_ON_CLUSTER, "--method", "mine", "gaussian")
    worker = add_host("worker", "--num-cpus 1", STEPS=steps_file, STALL="yes")
    driver.wait_until(lambda: list(head.home.glob(".eitbench/cache/checkpoint/*")))
    driver.wait_until(lambda: (worker.home / "steps").read_text() == "01234")
    message_count = driver.stderr.count(WAITING_MESSAGE)
    worker.power_off()
    driver.wait_for_message(WAITING_MESSAGE, count=message_count + 1)
    worker = add_host("worker", "--num-cpus 1", STEPS=steps_file)

    rows = json.loads(driver.read_output())
    assert (worker.home / "steps").read_text() == "345"
    for row, expected in zip(rows, run_serial("mine", "gaussian"), strict=True):
        assert row["metrics"] == pytest.approx(expected.metrics, abs=1e-6)


def test_ray_job_requests_node_and_excludes_unusable_node_and_gpu(head, add_host):
    """One node has another version of eitbench. A later node has a GPU that torch cannot use."""
    body = """
    uses_gpu = True
    def fit(self, train, context):
        context.log(0, on_cpu=context.device.type == "cpu")
    """
    shutil.copy(write_method("on-gpu", body), head.home)
    arguments = f"--task {HOME}/tiny.toml --no-tracking --method {HOME}/on-gpu.py"
    submit = read_recipe("Submit a job").replace("--suite core", arguments)
    job = Driver(head, f"exec >&2\n{read_recipe('On every node')}{submit}")

    outdated_host = add_host("outdated", PYTHONPATH=f"{HOME}/stale")
    package = shutil.copytree(ROOT / "eitbench", outdated_host.home / "stale" / "eitbench")
    source = (package / "__init__.py").read_text().replace(eitbench.__version__, "0.0.1")
    write_text(package / "__init__.py", source)
    outdated_host.start_ray("each other node", "--num-cpus 1")
    job.wait_for_message("has eitbench 0.0.1")
    status_script = read_recipe("On every node") + "ray status"
    job.wait_until(
        lambda: re.search(r"request_resources:\n.*'CPU': 1", head.run_script(status_script))
    )
    assert WAITING_MESSAGE in job.stderr
    add_host("late", "--num-cpus 1 --num-gpus 1", CUDA_VISIBLE_DEVICES="GPU-none")

    job.read_output()
    assert "cannot run a kernel on it. The run continues without that GPU" in job.stderr
    (result,) = eitbench.load_results(head.home / "eitbench")
    assert result.methods[0].curves == {"on_cpu": [(0, 1)]}


@pytest.mark.parametrize(
    "address, advice",
    [
        ("head:6000", "no Ray answers at head:6000. Check the address"),
        ("head:6379", "ray start --address head:6379 --num-cpus 0"),
    ],
)
def test_run_fails_quickly_with_advice_if_it_cannot_join(add_host, address, advice):
    start_time = time.monotonic()
    driver = add_host("laptop").start_eitbench(*RUN, "--address", address)
    assert advice in read_error_line(driver)
    assert time.monotonic() - start_time < 15
    assert len(driver.stderr.splitlines()) == 1


def test_run_reports_wrong_token(head):
    driver = head.start_eitbench(*RUN, RAY_ADDRESS="auto", RAY_AUTH_TOKEN="wrong")
    assert "requires its token" in read_error_line(driver)


def test_run_exits_with_advice_if_head_is_lost_during_fit(tmp_path):
    body = f"def fit(self, train, context): open('{HOME}/fitting', 'w'); time.sleep(600)"
    with create_network(tmp_path) as hosts:
        # With metrics enabled, the driver would try for ten seconds to send the last ones.
        head = hosts.add_host("head", RAY_enable_metrics_collection="0")
        head.start_ray("the head", "--num-cpus 1 --include-dashboard false")
        shutil.copy(write_method("slow", body), head.home)
        short_timeout = {"RAY_gcs_rpc_server_reconnect_timeout_s": 15}
        driver = head.start_eitbench(*RUN_ON_CLUSTER, "--method", "slow.py", **short_timeout)
        driver.wait_until((head.home / "fitting").exists)
        head.kill_processes("gcs_server", "raylet")
        assert "repeat the command, which resumes the run" in read_error_line(driver)
        assert eitbench.load_results(head.home / ".eitbench") == []
