"""Simulated hosts on one machine, on which Ray is started with the manual's shell commands.

Each host has its own network, PID and mount namespaces, with its own /tmp and home directory. A
bridge without an external route connects the hosts. A user namespace makes privileges unnecessary.
"""

import os
import re
import secrets
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from tests.support.commands import build_command, wait_until
from tests.support.files import ROOT
from tests.support.tasks import TINY_TASK_TOML

HOME = "/tmp/home"
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
#: With these variables Ray detects a lost node in 3 s instead of 16 s.
FAST_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "1000",
    "RAY_health_check_period_ms": "1000",
    "RAY_health_check_failure_threshold": "3",
}


def _has_namespaces():
    if not all(map(shutil.which, ["ip", "nsenter", "unshare"])):
        return False
    return subprocess.run(["unshare", "-rnmpf", "--mount-proc", "true"]).returncode == 0


#: In CI the tests fail instead of being skipped, so that a missing requirement is noticed.
needs_namespaces = pytest.mark.skipif(
    not (os.environ.get("CI") or _has_namespaces()),
    reason="needs iproute2 and user namespaces",
)


def read_recipe(title):
    """Return the shell block of docs/clusters.md that begins with the comment `title`."""
    manual = (ROOT / "docs" / "clusters.md").read_text(encoding="utf-8")
    (block,) = re.findall(f"```sh\n(# {re.escape(title)}.*?)```", manual, re.DOTALL)
    return block


def _start_namespace_holder(prefix, script, **options):
    """Start a process that keeps namespaces alive until its standard input closes."""
    holder = subprocess.Popen(
        [*prefix, "bash", "-ec", f"{script}\necho ready\nread"], **PIPES, **options
    )
    assert holder.stdout.readline() == "ready\n"
    return holder


def _build_nsenter_command(pid, *namespaces):
    return ["nsenter", f"--target={pid}", "--user", "--preserve-credentials", *namespaces]


class Driver:
    """A command on a host, whose standard error can be read while it runs."""

    def __init__(self, host, script):
        self._log = host.home / f"driver-{secrets.token_hex(4)}.log"
        with self._log.open("w") as log:
            self._process = host.start_process(
                ["bash", "-ec", script], stdout=subprocess.PIPE, stderr=log, text=True
            )

    @property
    def stderr(self):
        return self._log.read_text()

    def wait_until(self, condition):
        """Wait until `condition()` is true. Fail immediately if the command exits before that."""
        wait_until(lambda: condition() or self._process.poll() is not None)
        assert condition(), self.stderr

    def wait_for_message(self, text, count=1):
        self.wait_until(lambda: self.stderr.count(text) >= count)

    def read_output(self, status=0):
        """Wait for the exit, check its status, and return standard output."""
        output, _ = self._process.communicate(timeout=200)
        assert self._process.returncode == status, output + self.stderr
        return output


class Host:
    """A set of namespaces with the IP address 10.0.0.`number`."""

    def __init__(self, network, name, number, environment):
        self.address = f"10.0.0.{number}"
        self.environment = network.environment | environment
        temporary_root = network.directory / f"{number}-{name}"
        #: The host's home and working directory, as a path outside its namespaces.
        self.home = temporary_root / "home"
        self.home.mkdir(parents=True)
        (self.home / "tiny.toml").write_text(TINY_TASK_TOML)

        # eitbench and Python stay visible even if they are installed under /tmp.
        installed = [path for path in (ROOT, Path(sys.prefix)) if path.is_relative_to("/tmp")]
        mounts = {temporary_root / path.relative_to("/tmp"): path for path in installed}
        for target in mounts:
            target.mkdir(parents=True, exist_ok=True)
        mounts |= {f"/etc/{file.name}": file for file in (network.directory / "etc").iterdir()}
        mounts["/tmp"] = temporary_root
        script = [
            shlex.join(["mount", "--rbind", str(source), str(target)])
            for target, source in mounts.items()
        ]
        script += ["mount -t tmpfs none /dev/shm", f"hostname {name}", "ip link set lo up"]
        unshare = "unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--mount-proc"
        self._holder = _start_namespace_holder(
            [*_build_nsenter_command(network.pid, "--net"), *unshare], "\n".join(script)
        )
        self.pid = psutil.Process(self._holder.pid).children()[0].pid  # PID 1 of the namespace

        network.run_ip_commands(
            f"link add port{number} type veth peer name eth0 netns {self.pid}",
            f"link set port{number} master bridge0 up",
        )
        self.run_script(f"ip address add {self.address}/24 dev eth0; ip link set eth0 up")

    def start_process(self, arguments, **options):
        nsenter = _build_nsenter_command(self.pid, "--net", "--mount", "--uts", "--pid")
        return subprocess.Popen(
            [*nsenter, "env", f"--chdir={HOME}", *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            **options,
        )

    def run_script(self, script):
        """Return the script's output. It goes to a file, because daemons would keep a pipe open."""
        log = self.home / f"shell-{secrets.token_hex(4)}.log"
        with log.open("w") as file:
            status = self.start_process(["bash", "-ec", script], stdout=file, stderr=file).wait(200)
        assert status == 0, log.read_text()
        return log.read_text()

    def start_ray(self, role, flags):
        """Start a Ray node. `role` is "the head" or "each other node"."""
        store_flag = f"--object-store-memory {100 << 20}"
        start_command = read_recipe(f"Then on {role}").strip()
        self.run_script(f"{read_recipe('On every node')}{start_command} {store_flag} {flags}")

    def start_eitbench(self, *arguments, **environment):
        """Start an eitbench command. `environment` overrides the variables of the recipe."""
        assignments = [f"{name}={value}" for name, value in environment.items()]
        script = read_recipe("On every node") + shlex.join(
            ["env", *assignments, *build_command(*arguments)]
        )
        return Driver(self, script)

    def kill_processes(self, *names):
        """Send SIGKILL to the processes with these names in this host's PID namespace."""
        listing = self.run_script("ps -e -o pid=,comm=")
        pids = [pid for pid, name, *_ in map(str.split, listing.splitlines()) if name in names]
        self.run_script(f"kill -9 {' '.join(pids)}")

    def power_off(self):
        """End PID 1, upon which the kernel kills all processes of the namespace."""
        if self._holder.returncode is None:
            self._holder.communicate()


class Network:
    """A bridge and the hosts that are attached to it."""

    def __init__(self, directory, switch, stack):
        self.directory, self.pid, self._stack = directory, switch.pid, stack
        self._host_count = 0
        self.environment = FAST_HEALTH_CHECKS | {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
            "PYTHONPATH": str(ROOT),
            "PYTHONUNBUFFERED": "1",
            "HOME": HOME,
            "TOKEN": secrets.token_hex(32),
        }
        # Host names are resolved from /etc/hosts only.
        (directory / "etc").mkdir()
        (directory / "etc" / "nsswitch.conf").write_text(
            "passwd: files\ngroup: files\nhosts: files\n"
        )
        (directory / "etc" / "resolv.conf").write_text("")
        (directory / "etc" / "hosts").write_text("127.0.0.1 localhost\n")
        self.run_ip_commands("link add bridge0 type bridge", "link set bridge0 up")

    def run_ip_commands(self, *commands):
        batch = [*_build_nsenter_command(self.pid, "--net"), "ip", "-batch", "-"]
        subprocess.run(batch, input="\n".join(commands), text=True, check=True)

    def add_host(self, name, **environment):
        self._host_count += 1
        host = Host(self, name, self._host_count, environment)
        self._stack.callback(host.power_off)
        # Keep the network namespace after power-off, so that Ray's health checks are refused
        # immediately instead of timing out.
        self._stack.callback(os.close, os.open(f"/proc/{host.pid}/ns/net", os.O_RDONLY))
        with (self.directory / "etc" / "hosts").open("a") as hosts:
            print(host.address, name, file=hosts)
        return host


@contextmanager
def create_network(directory):
    """Yield a `Network` whose hosts keep their files in `directory`."""
    with ExitStack() as stack:
        switch = stack.enter_context(
            _start_namespace_holder(["unshare", "--map-root-user", "--net"], "")
        )
        yield Network(directory, switch, stack)
