"""site.yml has installed and verified one EL host, for which no package of a registry exists."""

import json
import subprocess
import time
from pathlib import Path

import pytest

import lab
from lab import access

HOST = "solo"


def test_it_has_no_registry_and_can_be_verified_again(play):
    assert not lab.run(HOST, ["sh", "-c", "ls /etc/gpuslice | grep registry; command -v skopeo; true"]).stdout
    verified = play("playbooks/verify.yml")
    assert verified.returncode == 0 and " 0 failed, 0 skipped" in verified.stdout, verified.stdout[-3000:]


def by_password(folder):
    """The arguments of a run as a user who has no key, with Ansible's own sharing of the connection."""
    lab.run(HOST, ["sh", "-ec", "id deploy || useradd --create-home deploy"])
    lab.run(HOST, ["chpasswd"], input="deploy:for the lab\nroot:for the lab\n")
    variables = {
        "ansible_user": "deploy",
        "ansible_password": "for the lab",
        "ansible_become_method": "su",
        "ansible_become_password": "for the lab",
        "ansible_ssh_args": f"-o BatchMode=no -o ControlMaster=auto -o ControlPersist=20s -o ControlPath={folder}/s",
    }
    return ["--become", "--extra-vars", json.dumps(variables)]


@pytest.mark.parametrize("login", ["key", "password"])
def test_a_second_run_is_refused_over_ssh_until_the_first_is_killed(play, tmp_path, login):
    lab.run(HOST, ["rm", "-f", "/run/waits"])
    tasks = "[gpuslice.cluster.host_state: , ansible.builtin.raw: touch /run/waits; sleep 60]"
    (tmp_path / "long.yml").write_text(f"- {{hosts: gpu, gather_facts: false, tasks: {tasks}}}")
    command = access.play_command([str(tmp_path / "long.yml"), *(by_password(tmp_path) if login == "password" else ())])
    with subprocess.Popen(command, cwd=Path(__file__).parents[3], stdin=subprocess.DEVNULL) as first:
        try:
            while lab.run(HOST, ["test", "-e", "/run/waits"], check=False).returncode:
                assert first.poll() is None
                time.sleep(0.5)
            refused = play("site.yml", "--tags=vgpu")
            assert refused.returncode != 0 and "Another run of gpuslice" in " ".join(refused.stdout.split())
        finally:
            first.kill()
    assert play("site.yml", "--tags=vgpu").returncode == 0
