"""One first install of cp1 and gpu1, killed ten times. Each run takes up what the one before it left."""

import base64
import contextlib
import os
import signal
import subprocess
import uuid
from dataclasses import dataclass
from pathlib import Path

import pytest

import lab
from lab import access

pytestmark = pytest.mark.timeout(900)

LIMIT = ("--limit", "cp1,gpu1")
OURS = "kubectl -n gpuslice-system"
STORE = "/var/lib/docker-registry/docker/registry/v2"
# Connections of their own, since a shared one passes on only the variables that it was opened for.
SSH = f"-o ControlMaster=auto -o ControlPersist=30 -o ControlPath={lab.SSH_CONFIG.parent}/%n.marked -o SendEnv=LC_RUN"
# Waits on a host for the moment. The run's own processes there carry the mark, which sshd passes on as a locale's.
WATCH = r"""
import contextlib, glob, os, select, signal, subprocess, sys

moment, mark = sys.argv[1:]

def has(pattern, text=""):
    with contextlib.suppress(OSError):
        return any(not text or text in open(path).read() for path in glob.glob(pattern))

def succeeds(command):
    return subprocess.run(command.split(), capture_output=True).returncode == 0

def marked():
    for path in glob.glob("/proc/[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in open(path, "rb").read().split(b"\0"):
                yield int(path.split("/")[2])

def send(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)

print("passed" if eval(moment) else "watching", flush=True)
while not eval(moment):
    if select.select([sys.stdin], [], [], 0.5 if "succeeds" in moment else 0.003)[0]:
        sys.exit()
stopped = set()
while mark and (more := set(marked()) - stopped):
    send(more, signal.SIGSTOP)
    stopped |= more
send(stopped, signal.SIGKILL)
print("killed", len(stopped), flush=True)
"""


@dataclass(frozen=True)
class Point:
    host: str
    moment: str  # for WATCH
    half_done: str  # a command that succeeds only if the kill left the work unfinished
    # As when the host loses its session or is the controller. Otherwise the module goes on beside the next run.
    kills_module: bool = True


POINTS = {
    "while dpkg unpacks the driver": Point(
        "gpu1",
        "has('/var/lib/dpkg/info/libcuda1*.list')",
        "dpkg --audit | grep -q .",
    ),
    "while apt, which goes on, installs the toolkit": Point(
        "gpu1",
        "has('/var/lib/gpuslice-apt.json', 'nvidia-container-toolkit')",
        "! test -e /opt/gpuslice",
        kills_module=False,
    ),
    "between the registry's files and its start": Point(
        "cp1",
        "has('/etc/systemd/system/gpuslice-registry*.service')",
        "grep -q '\"finished\": false' /etc/gpuslice/registry/record.json",
    ),
    "in the import of an image": Point(
        "cp1",
        f"has('{STORE}/repositories/lab/cuda/_uploads/*')",
        f"! test -e {STORE}/repositories/lab/cuda/_manifests/tags",
    ),
    "between unpacking the release and linking it": Point(
        "gpu1",
        "has('/opt/gpuslice/releases/*/bin/gpuslice')",
        "! test -L /opt/gpuslice/current",
    ),
    "between daemon.json and Docker's restart": Point(
        "gpu1",
        "has('/etc/docker/daemon.json', 'gpuslice-runtime')",
        "grep -q unread /etc/docker/daemon.json.gpuslice-record",
    ),
    "between config.toml and containerd's restart": Point(
        "gpu1",
        "has('/etc/containerd/config.toml', 'gpuslice-runtime')",
        "grep -q unread /etc/containerd/config.toml.gpuslice-record",
    ),
    "between the cluster's objects": Point(
        "cp1",
        f"succeeds('{OURS} get serviceaccount gpuslice-device-plugin')",
        "! kubectl get mutatingwebhookconfiguration zzzz.gpuslice.io",
        kills_module=False,
    ),
    "while verification's pod starts": Point(
        "cp1",
        f"succeeds('{OURS} wait pod -l app.kubernetes.io/name=gpuslice-verify --for=jsonpath={{.kind}}=Pod')",
        f"{OURS} get pods -o name | grep -q gpuslice-verify-",
        kills_module=False,
    ),
    "between making verification's container and starting it": Point(
        "gpu1",
        "has('/var/lib/docker/containers/*/config.v2.json', 'GPUSLICE_MEMORY')",
        "docker ps --all | grep -q gpuslice-verify-",
    ),
}


def children(parent):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == parent:
                yield int(stat.parent.name)


def kill(run):
    """Ansible's workers leave its process group, and so are found by their parents."""
    found, waiting = [], [run.pid]
    while waiting:
        found.append(pid := waiting.pop())
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGSTOP)
            waiting += children(pid)
    for pid in found:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    run.wait()


@pytest.mark.parametrize("name", POINTS)
def test_a_run_gets_further_than_the_one_before_and_is_killed(name, hosts, site_secrets, tmp_path):
    point, mark, log = POINTS[name], f"LC_RUN={uuid.uuid4().hex}", tmp_path / "run.log"
    watch = lab.host_command(point.host, ["python3", "-c", WATCH, point.moment, mark if point.kills_module else ""])
    command = access.play_command(["site.yml", *LIMIT, "-e", f"ansible_ssh_args='{SSH}'"])
    command = ["env", mark, "ANSIBLE_STDOUT_CALLBACK=default", *command]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(watch, text=True, **pipes) as watcher, log.open("w") as output:
        assert watcher.stdout.readline() == "watching\n"
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        run = subprocess.Popen(command, cwd=Path(__file__).parents[3], start_new_session=True, **streams)
        try:
            while watcher.poll() is None and run.poll() is None:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    watcher.wait(1)
        finally:
            if run.poll() is None:
                kill(run)
        said = watcher.communicate()[0].split()

    assert said and run.returncode == -signal.SIGKILL, log.read_text()[-6000:]
    assert (int(said[1]) > 0) == point.kills_module
    # Only the module that was killed may have failed.
    failed = [task for task in log.read_text().split("\nTASK [")[:-1] if "\nfatal: " in task or "\nfailed: " in task]
    assert len(failed) <= point.kills_module, failed
    assert hosts[point.host].run("sh -c %s", point.half_done).succeeded, log.read_text()[-3000:]
    for password in (path.read_text().strip() for path in site_secrets.glob("push.password")):
        login = base64.b64encode(f"push:{password}".encode()).decode()
        found = hosts[point.host].run("grep -rlF -e %s -e %s /tmp /var/tmp /var/cache /root", password, login)
        assert found.stdout == ""


def test_the_next_run_completes_the_install_and_leaves_nothing_of_the_killed_ones(site, cp1, gpu1, bare, record):
    output = " ".join(site(*LIMIT).split())
    assert "20 ok, 0 failed, 0 skipped" in output, output[-3000:]

    assert "gpuslice-verify" not in cp1.check_output(f"{OURS} get pods -o name")
    assert not gpu1.check_output("docker ps --all --quiet")
    for host in (cp1, gpu1):
        assert not host.check_output("dpkg --audit")
        assert not host.check_output("find /usr/sbin /var/lib -maxdepth 1 -name '*.gpuslice' -o -name 'gpuslice-apt*'")
    assert record("gpu1").files.get("/usr/sbin/policy-rc.d") == bare["gpu1"].files.get("/usr/sbin/policy-rc.d")
    assert {"nvidia-kernel-dkms", "nvidia-container-toolkit"} <= set(gpu1.check_output("apt-mark showhold").split())
