import json
import sys

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.module_utils._power import state as state_power
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._power import plan as plan_power

from tests.host.test_roles import ansible, inventory

CPU = 'SUBSYSTEM=="cpu", ACTION=="add", TEST=="online", ATTR{online}="1"\n'
SCSI = 'SUBSYSTEM=="scsi", RUN+="/sbin/modprobe -bv sg"\n'
ONE_LINE = 'SUBSYSTEM=="memory", ACTION=="add", ATTR{state}=="offline", ATTR{state}="online"\n'
CONTINUED = 'SUBSYSTEM=="memory", ACTION=="add", \\\n  TEST=="state", ATTR{state}="online"\n'
UBUNTU = 'SUBSYSTEM=="memory", ACTION=="add", DEVPATH=="/devices/system/memory/memory[0-9]*", ATTR{state}="online"\n'
BY_COMMAND = """SUBSYSTEM=="memory", RUN+="/bin/sh -c 'echo online > /sys$devpath/state'"\n"""
BLOCK = """\
SUBSYSTEM!="memory", GOTO="memory_hotplug_end"
ACTION!="add", GOTO="memory_hotplug_end"
PROGRAM="/bin/uname -p", RESULT=="s390*", GOTO="memory_hotplug_end"

ENV{.state}="online"
ATTR{state}=="offline", ATTR{state}="$env{.state}"
LABEL="memory_hotplug_end"
"""


def in_force(text):
    return [line for line in text.splitlines(keepends=True) if line.strip() and not line.startswith("#")]


def power9(host, text, edited=False, **more):
    rules = {"40-redhat.rules": {"text": text, "edited_since_boot": edited}}
    power = {"generation": 9, "rules": rules, "kernel_onlines": False, "card_memory": {}, **more}
    return {**host, "architecture": "ppc64le", "cards": [{"device_id": "1db1"}], "power": power}


@pytest.mark.parametrize("rule", [ONE_LINE, CONTINUED, BLOCK, UBUNTU, BY_COMMAND])
def test_each_form_of_the_rule_goes_whole_and_its_neighbours_stay(rule):
    text = plan_power.without_memory_onlining(CPU + rule + SCSI)
    assert in_force(text) == [CPU, SCSI]
    assert text.replace(plan_power.MARK, "") == CPU + rule + SCSI
    assert plan_power.without_memory_onlining(text) == text


@pytest.mark.parametrize("skip", ['PROGRAM="/bin/uname -p", RESULT=="ppc64*"', 'CONST{arch}=="s390*|ppc64*"'])
def test_a_rule_that_already_skips_power_is_kept(skip):
    text = BLOCK.replace('PROGRAM="/bin/uname -p", RESULT=="s390*"', skip)
    assert plan_power.without_memory_onlining(text) == text


def test_power9_gets_a_copy_in_etc_and_needs_a_reboot_until_it_has_had_one(bare):
    first = plan_power.plan(power9(bare, ONE_LINE))
    assert [file["path"] for file in first.files] == ["/etc/udev/rules.d/40-redhat.rules"]
    assert first.reboot
    waiting = plan_power.plan(power9(bare, first.files[0]["content"], edited=True))
    assert waiting.reboot and not waiting.files
    assert plan_power.plan(power9(bare, first.files[0]["content"])) == plan_power.PowerPlan()


def test_other_processors_need_nothing(bare):
    assert plan_power.plan(bare) == plan_power.plan(power9(bare, ONE_LINE, generation=8)) == plan_power.PowerPlan()


def test_a_stopped_persistence_daemon_is_started_on_power9(ready):
    ready["units"]["nvidia-persistenced.service"]["active"] = False
    assert plan_power.plan(power9(ready, "")).start_persistence


def test_a_power9_with_pcie_cards_needs_nothing(bare):
    assert plan_power.plan({**power9(bare, ONE_LINE), "cards": [{"device_id": "1eb8"}]}) == plan_power.PowerPlan()


def test_a_host_whose_cards_memory_is_online_gets_the_file_and_no_reboot(ready):
    plan = plan_power.plan(power9(ready, ONE_LINE, card_memory={"0004:04:00.0": "online"}))
    assert plan.files and not plan.reboot


def test_a_kernel_that_brings_memory_online_itself_is_told_not_to(bare):
    plan = plan_power.plan(power9(bare, "", kernel_onlines=True))
    assert plan.sets_kernel and plan.reboot


def test_the_rule_is_found_under_any_name_and_only_where_udev_reads_it(tmp_path):
    files = {
        "proc/cpuinfo": "processor\t: 0\ncpu\t\t: POWER9, altivec supported\n",
        "proc/driver/nvidia/gpus/0004:04:00.0/numa_status": "Node:      255\nStatus:    online_failed\n",
        "sys/devices/system/memory/auto_online_blocks": "online_movable\n",
        "usr/lib/udev/rules.d/40-redhat-hotplug.rules": BLOCK,
        "usr/lib/udev/rules.d/40-redhat.rules": BLOCK,
        "etc/udev/rules.d/40-redhat.rules": CPU,
        "etc/udev/rules.d/99-site.rules": ONE_LINE,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    power = state_power.read(Machine(tmp_path))
    assert sorted(power["rules"]) == ["40-redhat-hotplug.rules", "99-site.rules"]
    assert (power["kernel_onlines"], power["card_memory"]) == (True, {"0004:04:00.0": "online_failed"})


@pytest.mark.slow
def test_check_mode_shows_the_files_and_the_reboot_that_a_real_run_would_stop_for(tmp_path, bare):
    snapshot = {**power9(bare, ONE_LINE, kernel_onlines=True), "is_controller": True}
    host = {"gpuslice_host": snapshot, "ansible_python_interpreter": sys.executable}
    play = {"hosts": "gpu", "gather_facts": False, "check_mode": True, "roles": ["gpuslice.cluster.power_host"]}
    (tmp_path / "play.yml").write_text(json.dumps([play]))
    hosts = inventory(tmp_path, {"gpu": {"hosts": {"a": host}}})
    run = ansible("ansible-playbook", "--check", "--diff", "-i", hosts, tmp_path / "play.yml")
    assert run.returncode == 0 and "auto_online_blocks - - - - offline" in run.stdout, run.stdout + run.stderr
    assert plan_power.MARK in run.stdout and "reboot it yourself" in " ".join(run.stderr.split())
