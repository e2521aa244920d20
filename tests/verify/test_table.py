import json
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.rows import Check, Figures, result
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._verify.table import rows_of_tasks, table

ROOT = Path(__file__).parents[2]
CAP = Check("0", "memory cap", "2048 MiB")


def test_a_module_fails_with_the_cause_of_a_failed_row_only():
    assert not result([CAP.judged("2048 MiB", ""), CAP.skipped("busy")])["failed"]
    failed = result([CAP.judged("2048 MiB", ""), CAP.failed("It is lost.")])
    assert (failed["failed"], failed["changed"], failed["msg"]) == (True, False, "GPU 0, memory cap: It is lost.")


def test_a_module_that_crashed_is_a_failed_row():
    (row,) = rows_of_tasks({"gpu_nvlink": {"failed": True, "msg": "Traceback"}, "gpu_facts": {"rows": []}})
    assert (row["check"], row["verdict"], row["why"]) == ("gpu_nvlink", "failed", "Traceback")


def test_a_healthy_host_has_one_line_with_its_worst_gpu():
    def capped(card, percent):
        return asdict(Check(card, "compute cap", "30%").judged("", "", Figures(30, percent, "%")))

    full = asdict(CAP.judged("2048 MiB", "", Figures(2048, 2048, "MiB")))
    assert table({"a": [full, capped("0", 30.5), capped("1", 28.0)]}) == [
        "HOST  GPUS  MEMORY CAP        COMPUTE CAP  CHECKS",
        "a     2     2048 of 2048 MiB  28 of 30%    3 ok, 0 failed, 0 skipped",
        "",
        "3 ok, 0 failed, 0 skipped",
    ]
    assert len(table({"a": [full]}, every_row=True)) == 7


def test_failed_rows_are_shown_and_each_reason_stands_once():
    busy, lost = asdict(CAP.skipped("busy\n\x1b[2Jnow")), asdict(CAP.failed("It is lost."))
    assert table({"a": [lost, busy], "long-name": [busy]}) == [
        "HOST       GPUS  MEMORY CAP  COMPUTE CAP  CHECKS",
        "a          1     -           -            0 ok, 1 failed, 1 skipped [1] [2]",
        "long-name  1     -           -            0 ok, 0 failed, 1 skipped [2]",
        "",
        "HOST  GPU  CHECK       WANTED    MEASURED  VERDICT",
        "a     0    memory cap  2048 MiB  -         failed [1]",
        "",
        "[1] It is lost.",
        "[2] busy [2Jnow",
        "0 ok, 1 failed, 2 skipped",
    ]


def test_failed_and_unreachable_hosts_are_in_the_one_table_and_fail_the_run(tmp_path):
    hosts = {"away": {"ansible_ssh_executable": str(tmp_path / "ssh")}, "broken": {}}
    (tmp_path / "ssh").write_text("#!/bin/sh\necho no route >&2\nexit 255\n")
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / "hosts.json").write_text(json.dumps({"gpu": {"hosts": hosts}}))
    fail = {"ansible.builtin.fail": {}, "when": "inventory_hostname == 'broken'"}
    plays = [
        {"hosts": "gpu", "gather_facts": False, "tasks": [fail]},
        {"import_playbook": str(ROOT / "playbooks/verify.yml")},
    ]
    (tmp_path / "site.json").write_text(json.dumps(plays))
    command = [sys.executable, "-m", "ansible", "playbook", "-i", tmp_path / "hosts.json", tmp_path / "site.json"]
    done = subprocess.run(command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.stdout.count("VERDICT") == 1, done.stdout + done.stderr
    assert re.search(r"^away .* connection .* failed", done.stdout, re.MULTILINE)
    assert re.search(r"^broken .* provisioning .* failed", done.stdout, re.MULTILINE)
    assert re.search(r"away\S* +: .*failed=1", done.stdout)
