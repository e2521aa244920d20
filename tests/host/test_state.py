import os
import subprocess
import time

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._driver import state as state_driver
from ansible_collections.gpuslice.cluster.plugins.module_utils._host import pci
from ansible_collections.gpuslice.cluster.plugins.module_utils._host import state as state_system
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import TIMED_OUT
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages import apt_sources
from ansible_collections.gpuslice.cluster.plugins.module_utils._power import state as state_power
from ansible_collections.gpuslice.cluster.plugins.modules import host_state
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._engines import toolkit as plan_toolkit

from tests.host.conftest import put


@pytest.mark.parametrize(
    ("processor", "cgroup_file", "setting", "fails"),
    [
        ("ppc64le", "cgroup.controllers", "#no-cgroups = true", True),
        ("ppc64le", "cgroup.controllers", "[nvidia-container-cli]\nno-cgroups = true", False),
        ("ppc64le", "devices/devices.list", "", False),
        ("x86_64", "cgroup.controllers", "", False),
    ],
)
def test_nvidias_hook_is_known_to_fail_on_power_with_cgroup_v2(
    machine, monkeypatch, processor, cgroup_file, setting, fails
):
    monkeypatch.setattr(os, "uname", lambda: os.uname_result(("Linux", "", "", "", processor)))
    put(machine, f"/sys/fs/cgroup/{cgroup_file}", "")
    put(machine, state_driver.TOOLKIT_CONFIG, setting)
    assert plan_toolkit.needs_no_cgroups({"toolkit": state_driver.toolkit(machine)}) is fails


@pytest.mark.parametrize(
    "text",
    [
        "",
        "[nvidia-container-cli]\n#no-cgroups = false\nload-kmods = true\n\n[nvidia-ctk]\nno-cgroups = true\n",
        "[nvidia-container-cli]\r\nno-cgroups = false # ours\r\n",
        "nvidia-container-cli.load-kmods = true\n[nvidia-ctk]\n",
    ],
)
def test_no_cgroups_is_set_in_any_layout_and_the_comments_stay(text):
    edited = plan_toolkit.with_no_cgroups(text)
    assert not plan_toolkit.parse(edited).sets_cgroups
    assert [edited.count(part) for part in ("#", "load-kmods")] == [text.count(part) for part in ("#", "load-kmods")]


def test_cards_are_told_from_their_other_functions_and_from_other_vendors(machine):
    devices = {
        "0000:81:00.0": ("0x10de", "0x030200", "-1"),
        "0000:07:00.0": ("0x10de", "0x030000", "1"),
        "0000:07:00.1": ("0x10de", "0x040300", "1"),
        "0000:02:00.0": ("0x1a03", "0x030000", "0"),
        "0000:c4:00.0": ("0x10de", "0x068000", "0"),
    }
    for address, values in devices.items():
        for name, value in zip(("vendor", "class", "numa_node", "device"), (*values, "0x20B0"), strict=True):
            put(machine, f"/sys/bus/pci/devices/{address}/{name}", value + "\n")
    machine.path("/sys/bus/pci/devices/0000:07:00.0/driver").symlink_to("../../drivers/nouveau")
    cards = [(c["address"], c["device_id"], c["numa_node"], c["driver"]) for c in pci.read_cards(machine.path("/sys"))]
    assert cards == [("0000:07:00.0", "20b0", 1, "nouveau"), ("0000:81:00.0", "20b0", None, None)]
    assert [switch["address"] for switch in pci.read_switches(machine.path("/sys"))] == ["0000:c4:00.0"]


def test_a_derived_distribution_belongs_to_its_parents_family(machine):
    put(machine, "/etc/os-release", 'ID="rocky"\nID_LIKE="rhel centos fedora"\nVERSION_ID="9.4"\n')
    assert state_system.distribution(machine) == {"id": "rocky", "version": "9.4", "codename": "", "family": "el"}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('ID=ubuntu\nID_LIKE=debian\nVERSION_ID="18.04"\nUBUNTU_CODENAME=bionic\n', ("ubuntu", "bionic", "debian")),
        ('ID="rhel"\r\nID_LIKE="fedora"\r\nVERSION_ID="7.6"\r\n', ("rhel", "", "el")),
        ('ID="ol"\nID_LIKE="fedora"\n', ("ol", "", "el")),
        ("ID=almalinux\n", ("almalinux", "", "el")),
    ],
)
def test_a_distribution_is_recognised(text, expected):
    found = state_system.parse_distribution(text)
    assert (found["id"], found["codename"], found["family"]) == expected


def test_removed_and_half_configured_packages_are_not_installed(machine, program):
    program(
        "dpkg-query",
        "echo libcuda1 535-1 hold ok installed; echo nvidia-smi 535-1 deinstall ok config-files;"
        "echo nvidia-kernel-dkms 535-1 install ok half-configured; echo bash 5.2 install ok installed",
    )
    assert state_system.packages(machine, "debian") == ({"libcuda1": "535-1"}, ["libcuda1"])


def test_the_snapshot_never_loads_the_driver(machine, program):
    program("nvidia-smi", f": > {machine.root}/ran; echo 'GPU 0: A100 (UUID: GPU-1)'")
    program("ldconfig", "echo '\tlibcuda.so.1 (libc6,x86-64) => /usr/lib/libcuda.so.1'")
    assert not state_driver.driver(machine, "6.1")["works"]
    assert not machine.exists("/ran")
    put(machine, "/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.261.03  Sat\n")
    driver = state_driver.driver(machine, "6.1")
    assert (driver["works"], driver["loaded"], driver["cards"]) == (True, "535.261.03", 1)


def test_a_failing_driver_is_reported_in_its_own_words(machine, program):
    put(machine, "/sys/module/nvidia/version", "535.216.01\n")
    program("nvidia-smi", "echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    driver = state_driver.driver(machine, "6.1")
    assert not driver["works"] and driver["error"].endswith("version mismatch")


def test_only_the_drivers_own_module_for_the_running_kernel_counts(machine):
    for name in ("6.1/kernel/nvidiafb.ko", "6.1/kernel/nvidia-wmi-ec-backlight.ko", "6.0/updates/nvidia-current.ko"):
        put(machine, f"/lib/modules/{name}")
    assert state_driver.driver(machine, "6.1")["module"] is None
    put(machine, "/lib/modules/6.1/updates/dkms/nvidia-current.ko.xz")
    assert state_driver.driver(machine, "6.1")["module"] == "/lib/modules/6.1/updates/dkms/nvidia-current.ko.xz"


def test_a_command_that_hangs_is_given_up(machine, program):
    program("nvidia-smi", "exec sleep 30")
    assert machine.run("nvidia-smi", timeout=0.1).status == TIMED_OUT


def test_jobs_count_as_users_of_the_cards_and_the_persistence_daemon_and_our_own_do_not(machine):
    for pid, name, unit, target in [
        (6, "python", "gpuslice.service", "/dev/nvidiactl"),
        (7, "python", "training.service", "/dev/nvidia0"),
        (8, "python", "serving.service", "/dev/nvidiactl"),
        (9, "nvidia-persiste", "other.service", "/dev/nvidia0"),
        (10, "sh", "other.service", "/dev/tty"),
    ]:
        put(machine, f"/proc/{pid}/comm", name + "\n")
        put(machine, f"/proc/{pid}/cgroup", f"0::/system.slice/{unit}\n")
        machine.path(f"/proc/{pid}/fd").mkdir()
        machine.path(f"/proc/{pid}/fd/3").symlink_to(target)
    assert state_driver.card_users(machine) == ["python (7)", "python (8)"]


@pytest.mark.parametrize(("controller", "expected"), [("abc", True), (None, True), ("other", False)])
def test_a_host_counts_as_the_controller_unless_it_runs_another_kernel(machine, controller, expected):
    put(machine, "/proc/sys/kernel/random/boot_id", "abc\n")
    assert host_state.snapshot(machine, controller)["is_controller"] is expected


def test_the_snapshot_has_all_that_the_plans_are_tested_with(machine, bare):
    snapshot = host_state.snapshot(machine, "other")
    assert set(bare) - {"engines"} <= set(snapshot)
    assert (snapshot["driver"], snapshot["units"]) == (bare["driver"], bare["units"])


def test_the_udev_rule_in_etc_hides_the_systems(machine):
    put(machine, "/proc/cpuinfo", "processor\t: 0\ncpu\t\t: POWER9, altivec supported\n")
    put(machine, "/proc/stat", "btime 1000\n")
    put(machine, "/usr/lib/udev/rules.d/40-redhat.rules", "theirs")
    ours = put(machine, "/etc/udev/rules.d/40-redhat.rules", '# SUBSYSTEM=="memory"')
    rules = {"40-redhat.rules": {"text": ours.read_text(), "edited_since_boot": True}}
    assert state_power.read(machine)["rules"] == rules
    os.utime(ours, (900, 900))
    assert not state_power.read(machine)["rules"]["40-redhat.rules"]["edited_since_boot"]


def test_a_sources_origin_comes_from_its_index_and_backups_are_not_sources(machine):
    put(machine, "/etc/apt/sources.list", "\ufeffdeb http://u:p@a.example:81/apt/ bookworm main\n")
    put(machine, "/etc/apt/sources.list.d/old.list.save", "deb http://b.example/debian bookworm non-free\n")
    put(machine, "/var/lib/apt/lists/a.example:81_apt_dists_bookworm_InRelease", "Hash: SHA256\n\nOrigin: Debian\n")
    assert [source["origin"] for source in apt_sources.read(machine)] == ["Debian"]


def test_a_file_that_changed_after_its_service_started_is_unread(machine, program):
    put(machine, "/etc/gpuslice/config.json")
    put(machine, "/opt/gpuslice/releases/new/bin/gpuslice")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as service:
        program("systemctl", f"echo MainPID={service.pid}")
        time.sleep(0.05)  # start times and file dates count in clock ticks
        machine.path("/opt/gpuslice/current").symlink_to("releases/new")
        assert state_system.unread_files(machine)["gpuslice.service"] == ["/opt/gpuslice/current"]
    program("systemctl", "echo MainPID=0")
    assert state_system.unread_files(machine)["gpuslice.service"] == []


@pytest.mark.parametrize(("outdated", "unread"), [("yes", ["/etc/systemd/system/gpuslice.socket"]), ("no", [])])
def test_a_stopped_services_unit_is_unread_until_systemd_is_reloaded(machine, program, outdated, unread):
    put(machine, "/etc/gpuslice/config.json")
    put(machine, "/etc/systemd/system/gpuslice.socket")
    program("systemctl", f"echo MainPID=0; echo NeedDaemonReload={outdated}")
    assert state_system.unread_files(machine)["gpuslice.service"] == unread
