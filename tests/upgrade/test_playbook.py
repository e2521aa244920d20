"""The playbook's order under the real Ansible. Whatever would touch a host or a cluster only takes note."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.host.conftest import finished
from tests.host.test_roles import UNREACHABLE

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
NOTED = ("host_state", "role_needs", "upgrade_host", "upgrade_node", "payload", "packages_on_offer", "run_lock")
# A call fails if the host's `fails` has its line. The record is kept by the real code, in a folder for each host.
RECORDER = """
import pathlib
from ansible.plugins.action import ActionBase
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.modules.upgrade_host import perform

class ActionModule(ActionBase):
    def run(self, tmp=None, task_vars=None):
        folder, host, args = pathlib.Path(task_vars["playbook_dir"]), task_vars["inventory_hostname"], self._task.args
        name = self._task.action.removeprefix("noted_")
        call = args.get("step") or args.get("state") or name
        with (folder / "calls").open("a") as file:
            print(host, call, file=file)
        if call in task_vars.get("fails", ()):
            return {"failed": True, "msg": f"no {call}"}
        if call in task_vars.get("vanishes", ()):
            return {"unreachable": True, "msg": "gone"}
        if name == "upgrade_host":
            usual = {"state": "read", "docker_socket": "", "stop_containers": False}
            return {**perform(Machine(folder / host), {**usual, **args, "wait": 0}), "jobs": task_vars.get("jobs", [])}
        if name == "host_state":
            return {"ansible_facts": {"gpuslice_host": task_vars["snapshot"]}}
        nodes = [{"metadata": {"name": each}} for each in task_vars["groups"]["all"]]
        seeing = args.get("pods", {}).get("seeing", [])
        pods = {"pods": {"b": dict.fromkeys(seeing, True)}, "pods_with_data": seeing[1:], "workloads": [{"path": "/"}]}
        cordoned = task_vars.get("cordoned", False)
        return {"name": "new", "lacking": [], "nodes": nodes, "cordoned": cordoned, **pods}
"""
DRIVER = "{{ lookup('gpuslice.cluster.driver_choices').nvidia_driver_version }}"
STAND_INS = {
    "roles/nvidia_driver/tasks/swap.yml": [
        {"set_fact": {"_nvidia_driver_change": {"problems": "{{ refusals | default([]) }}"}}},
        {"fail": {"msg": "{{ refusals }}"}, "when": "refusals is defined"},
        {"noted_step": {"step": f"install {DRIVER}"}},
        {"set_fact": {"_nvidia_driver_reboots": "{{ reboots is defined }}"}},
    ],
    "roles/nvidia_driver/tasks/load.yml": [{"noted_step": {"step": "load"}}],
    "roles/nvidia_driver/tasks/restart.yml": [{"noted_step": {"step": "restart"}}],
    "roles/verify/tasks/main.yml": [
        {"noted_step": {"step": f"verify {DRIVER}"}, "when": "_nvidia_driver_instead is defined"},
        {"noted_step": {"step": "examine"}, "when": "_nvidia_driver_instead is not defined"},
    ],
    "roles/kubeconfig/tasks/main.yml": [{"set_fact": {"gpuslice_kubeconfig": {}}}],
    "site.yml": [{"hosts": "gpu", "gather_facts": False, "tasks": [{"noted_step": {"step": "site"}}]}],
}
OLD, NEW = "535.261.03", "580.95.05"
SNAPSHOT = {**finished(), "python": "python3", "release": "releases/new"}
STEPS = re.compile("site|cordoned|drained|idle|install .*|verify .*|uncordoned|recovered|finished")


@pytest.fixture
def upgrade(tmp_path):
    """upgrade(hosts, ARGS...) gives the exit status, the output, and the steps that matter as "HOST STEP"."""
    shutil.copytree(ROOT / "roles/upgrade", tmp_path / "roles/upgrade")
    shutil.copy(ROOT / "playbooks/upgrade.yml", tmp_path)
    for file in tmp_path.rglob("*.yml"):
        text = re.sub(rf"gpuslice\.cluster\.({'|'.join(NOTED)}):", r"noted_\1:", file.read_text())
        file.write_text(
            re.sub(r"name: gpuslice\.cluster\.(upgrade|nvidia_driver|verify|kubeconfig)", r"name: \1", text)
        )
    files = {name: json.dumps(content) for name, content in STAND_INS.items()}
    files.update({f"action_plugins/noted_{name}.py": RECORDER for name in (*NOTED, "step")})
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)

    def run(hosts, *arguments, cluster=True):
        groups = {"gpu": {"hosts": hosts}, **({"kube_control_plane": {"hosts": {"cp": {}}}} if cluster else {})}
        shared = {"snapshot": SNAPSHOT, **UNREACHABLE}
        (tmp_path / "hosts.json").write_text(json.dumps({"all": {"vars": shared, "children": groups}}))
        (tmp_path / "calls").write_text("")
        command = [Path(sys.executable).with_name("ansible-playbook"), "-i", tmp_path / "hosts.json"]
        done = subprocess.run(
            [*command, tmp_path / "upgrade.yml", "-e", f"nvidia_driver_version={NEW}", *arguments],
            cwd=ROOT,
            env={**os.environ, "ANSIBLE_NOCOLOR": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print(done.stdout, done.stderr)
        assert "[WARNING]" not in done.stderr
        calls = (tmp_path / "calls").read_text().splitlines()
        steps = [call for call in calls if STEPS.fullmatch(call.partition(" ")[2])]
        return done.returncode, " ".join(done.stdout.split()), steps

    return run


def of(host, *steps):
    return [f"{host} {step}" for step in steps]


def change(version):
    return "drained", "idle", f"install {version}", f"verify {version}"


def test_check_mode_stops_at_a_plan_that_has_the_pods_which_only_their_host_knows_to_see_cards(upgrade):
    kubelet = {"plugin": "gpuslice", "holders": ["t/holds"], "unasked": ["t/sees"]}
    status, output, steps = upgrade({"a": {}, "b": {"snapshot": {**SNAPSHOT, "kubelet": kubelet}}}, "--check")
    assert (status, steps) == (0, [])
    assert f"batch 2: b: {OLD} -> {NEW} evicts t/holds waits for the pods with an emptyDir on disk: t/sees" in output


def test_our_parts_go_first_and_a_broken_driver_is_taken_back_and_stops_the_rollout(upgrade):
    status, output, steps = upgrade({"a": {}, "b": {"fails": [f"verify {NEW}"]}, "c": {}})
    assert sorted(steps[:3]) == ["a site", "b site", "c site"]
    assert steps[3:] == [
        *of("a", "cordoned", *change(NEW), "uncordoned", "recovered", "finished"),
        *of("b", "cordoned", *change(NEW), *change(OLD), "uncordoned", "finished"),
    ]
    assert status and f"Driver {NEW} failed. no verify {NEW} The host is back on {OLD}, and verified." in output


def test_a_batch_ends_its_turns_when_one_of_its_hosts_fails_and_no_other_starts(upgrade):
    hosts = {"a": {"jobs": ["the container x"]}, "b": {"reboots": True}, "c": {}, "d": {}}
    settings = ("-e", "upgrade_batch_size=2", "-e", "upgrade_drain_timeout=45")
    status, output, steps = upgrade(hosts, "--tags=driver", *settings, cluster=False)
    assert sorted(steps) == sorted(
        [*of("a", "idle", "idle", "finished"), *of("b", "idle", f"install {NEW}", f"verify {NEW}", "finished")]
    )
    assert status and "still in use by the container x" in output and "because a did not finish" in output


def test_a_failed_rollback_keeps_the_node_out_and_the_next_run_goes_on_with_it(upgrade):
    status, output, steps = upgrade({"a": {"fails": [f"install {NEW}", f"install {OLD}"]}, "b": {}}, "--tags=driver")
    assert status and "stays out of service" in output and steps[-1] == f"a install {OLD}"
    status, output, steps = upgrade({"a": {}, "b": {}}, "--tags=driver")
    assert status and steps == of("a", "cordoned", *change(OLD), "uncordoned", "finished")


def test_a_host_that_vanished_ends_its_turn_before_anything_else_happens(upgrade):
    status, _, steps = upgrade({"a": {}, "b": {"vanishes": [f"install {NEW}"]}}, "--tags=driver", "--limit=b")
    assert status and steps[-1] == f"b install {NEW}"
    status, _, steps = upgrade({"a": {}, "b": {}})
    first = of("b", "cordoned", *change(NEW), "uncordoned", "recovered", "finished")
    assert status == 0 and steps[: len(first)] == first and steps[-1] == "a finished"


def test_no_driver_changes_after_a_host_has_failed_in_site_yml(upgrade):
    status, output, steps = upgrade({"a": {"fails": ["site"]}, "b": {}})
    assert status and sorted(steps) == ["a site", "b site"] and "because a did not finish" in output


def test_a_reboot_drains_once_more_and_a_change_that_is_refused_needs_no_rollback(upgrade):
    status, output, steps = upgrade({"a": {"reboots": True}, "b": {"refusals": ["in use"]}}, "--tags=driver")
    assert steps == [
        *of("a", "cordoned", *change(NEW)[:3], "cordoned", "drained", f"verify {NEW}"),
        *of("a", "uncordoned", "recovered", "finished"),
        *of("b", "cordoned", "drained", "idle", "uncordoned", "finished"),
    ]
    assert status and "The driver was not touched. in use" in output


def test_no_run_drains_the_next_node_until_the_workloads_are_back_even_from_a_node_that_stays_cordoned(upgrade):
    status, output, steps = upgrade({"a": {"cordoned": True, "fails": ["recovered"]}, "b": {}}, "--tags=driver")
    assert status and steps[-1] == "a recovered" and "no recovered" in output and "waits for them again" in output
    status, _, steps = upgrade({"a": {}, "b": {}}, "--tags=driver")
    assert status == 0 and steps[:4] == [*of("a", "uncordoned", "recovered", "finished"), "b cordoned"]


def test_the_driver_alone_cordons_no_node_if_a_host_fails_verification_as_it_is_unless_that_is_skipped(upgrade):
    hosts = {"a": {}, "b": {"fails": ["examine"]}}
    status, output, steps = upgrade(hosts, "--tags=driver")
    assert status and steps == [] and "because b did not finish" in output
    status, _, steps = upgrade(hosts, "--tags=driver", "--skip-tags=verify", "--limit=b")
    assert status == 0 and f"b verify {NEW}" in steps
