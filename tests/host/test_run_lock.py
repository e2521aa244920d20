"""Real runs of ansible-playbook against a host with a /run of its own."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._host import leftovers, run_lock

from tests.host.own_host import OwnHost
from tests.host.test_roles import ROOT, ansible


@pytest.fixture
def shell():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        yield process
        process.kill()


@pytest.fixture
def host(machine, monkeypatch):
    machine.path("/run").mkdir()
    machine.path("/proc").symlink_to("/proc")
    monkeypatch.setattr(run_lock, "WAIT_SECONDS", 0)
    return machine


def test_a_second_run_is_refused_until_the_first_has_ended(host, shell):
    assert run_lock.take(host, "one", "started by ada", shell.pid)
    assert run_lock.take(host, "one", "started by ada", None)
    with pytest.raises(ValueError, match=f"started by ada.*process {shell.pid}"):
        run_lock.take(host, "two", "", 1)
    shell.kill()
    shell.wait()
    assert not run_lock.take(host, "one", "", None)
    assert run_lock.take(host, "two", "", 1)


@pytest.mark.parametrize("text", ["{", json.dumps({"run": "one", "who": "", "pid": 1, "started": "another start"})])
def test_a_damaged_lock_or_a_reused_process_id_blocks_nobody(host, shell, text):
    host.path(run_lock.PATH).write_text(text)
    assert run_lock.take(host, "two", "", shell.pid)


@pytest.mark.slow
def test_a_run_keeps_its_host_between_tasks_and_a_killed_one_does_not(tmp_path):
    own = OwnHost(tmp_path)
    read = {"gpuslice.cluster.host_state": {}}
    wait = {"ansible.builtin.raw": f"touch {tmp_path}/waits; until [ -e {tmp_path}/go ]; do sleep 0.1; done"}
    for name, tasks in (("short", [read]), ("long", [read, read, wait])):
        (tmp_path / f"{name}.yml").write_text(json.dumps([{"hosts": "gpu", "gather_facts": False, "tasks": tasks}]))
    python = {"ansible_python_interpreter": "/usr/bin/python3"}
    assert "failed=0" in own.run(tmp_path / "short.yml", **python)

    command = [Path(sys.executable).with_name("ansible-playbook"), "-i", tmp_path / "hosts.json", tmp_path / "long.yml"]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, cwd=ROOT, **quiet) as first:
        try:
            while not (tmp_path / "waits").exists():
                assert first.poll() is None
                time.sleep(0.1)
            assert "Another run of gpuslice is at work" in own.run(tmp_path / "short.yml", **python)
            assert "failed=0" in own.run(tmp_path / "short.yml", "--check", **python)
            first.kill()  # its worker lives on
            assert "failed=0" in own.run(tmp_path / "short.yml", **python)
        finally:
            first.kill()
            (tmp_path / "go").touch()


def test_the_shell_of_a_delegated_task_opens_the_connection_to_the_delegate(tmp_path):
    (tmp_path / "ssh").write_text(f'#!/bin/sh\necho "$@" | grep -o "at-[a-z]*" >> {tmp_path}/asked; exit 255\n')
    (tmp_path / "ssh").chmod(0o755)
    variables = {"ansible_host": "{{ ip }}", "ansible_ssh_executable": str(tmp_path / "ssh")}
    hosts = {name: {"ip": f"at-{name}"} for name in ("node", "registry")}
    (tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts, "vars": variables}}))
    tasks = [{"gpuslice.cluster.run_lock": {}, "delegate_to": "registry"}]
    (tmp_path / "play.yml").write_text(json.dumps([{"hosts": "node", "gather_facts": False, "tasks": tasks}]))
    ansible("ansible-playbook", "-i", tmp_path / "hosts.json", tmp_path / "play.yml")
    assert set((tmp_path / "asked").read_text().split()) == {"at-registry"}


def test_a_module_with_secrets_removes_the_file_that_brought_them(tmp_path):
    script = tmp_path / "AnsiballZ_registry_content.py"
    script.write_text(f"import runpy; runpy.run_path({leftovers.__file__!r})['remove_own_file']()")
    subprocess.run([sys.executable, script], check=True)
    assert not script.exists()


def test_only_folders_with_our_secrets_are_swept(tmp_path):
    names = ("1/AnsiballZ_engine_trust.py", "2/tmpab/auth.json", "3/AnsiballZ_apt.py")
    for path in (tmp_path / f"ansible-tmp-{name}" for name in names):
        path.parent.mkdir(parents=True)
        path.touch()
    leftovers.remove_earlier(str(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["ansible-tmp-3"]
