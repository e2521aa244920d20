import copy

import pytest
from ansible_collections.gpuslice.cluster.plugins.module_utils._host import state as state_system
from ansible_collections.gpuslice.cluster.plugins.module_utils._host.machine import Machine
from ansible_collections.gpuslice.cluster.plugins.module_utils._packages import apt_sources

DEBIAN_SOURCES = """\
Types: deb
URIs: http://mirror.example/debian
Suites: bookworm bookworm-updates
Components: main
Signed-By: /usr/share/keyrings/debian-archive-keyring.gpg
"""
DRIVER = dict.fromkeys(["nvidia-kernel-dkms", "nvidia-smi", "libcuda1", "libnvidia-ml1"], "535.261.03-1")
TOOLS = {"nvidia-modprobe": "535.161.07-1~deb12u1", "nvidia-persistenced": "535.171.04-1~deb12u1"}
TOOLKIT = dict.fromkeys(
    ["nvidia-container-toolkit", "nvidia-container-toolkit-base", "libnvidia-container-tools", "libnvidia-container1"],
    "1.17.8-1",
)
BARE = {
    "architecture": "x86_64",
    "kernel": "6.1.0-37-amd64",
    "distribution": {"id": "debian", "version": "12", "codename": "bookworm", "family": "debian"},
    "systemd": True,
    "is_root": True,
    "is_controller": False,
    "free_mib": {"/usr": 50000, "/var": 50000, "/opt": 50000},
    "power": None,
    "cards": [{"address": "0000:07:00.0", "device_id": "20b0", "driver": None}],
    "driver": {
        "loaded": None,
        "module": None,
        "installed": None,
        "libcuda": False,
        "commands": [],
        "nodes": [],
        "nouveau": "absent",
        "secure_boot": False,
        "dkms_key_enrolled": False,
        "library": None,
        "headers": False,
        "in_dkms": False,
        "newest_kernel": "",
        "unlinked": [],
        "persistenced": {"runs": False, "in_etc": False, "idles": False},
        "switches": False,
        "mig": [],
        "cards": 0,
        "error": "",
        "works": False,
    },
    "toolkit": {"works": False, "missing": ["nvidia-container-runtime"], "fails_on_cgroups": False, "config": ""},
    "card_users": [],
    "packages": {},
    "held": [],
    "apt_sources": apt_sources.parse("/etc/apt/sources.list.d/debian.sources", DEBIAN_SOURCES),
    "rpm_sources": [],
    "engines": {"docker": None, "containerd": {"running": True}},
    "release": None,
    "files": {},
    "kubelet": {"plugin": None, "holders": [], "unasked": []},
    "units": {name: {"exists": False, "active": False, "enabled": False} for name in state_system.UNITS},
}


@pytest.fixture
def bare():
    """The snapshot of a Debian 12 host with an A100 and nothing else."""
    return copy.deepcopy(BARE)


@pytest.fixture
def ready():
    return finished()


def finished():
    """The same host with a driver and a toolkit that work and are held."""
    host = copy.deepcopy(BARE)
    host["driver"].update(
        loaded="535.261.03",
        installed="535.261.03",
        module="/lib/modules/6.1.0-37-amd64/updates/dkms/nvidia-current.ko",
        libcuda=True,
        commands=["nvidia-smi", "nvidia-modprobe"],
        nodes=["/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidiactl"],
        cards=1,
        works=True,
    )
    host["toolkit"] = {"works": True, "missing": [], "fails_on_cgroups": False, "config": ""}
    host["held"] = [*DRIVER, *TOOLS, *TOOLKIT]
    host["packages"] = {**DRIVER, **TOOLS, **TOOLKIT, "linux-headers-6.1.0-37-amd64": "6.1.140-1"}
    host["packages"].update({"docker-registry": "2.8.2", "skopeo": "1.9.3"})
    program = {"program": "/usr/bin/docker-registry", "tools": ["skopeo"]}
    host["registry"] = {"record": None, "foreign": None, "problems": [], **program}
    for name in ("gpuslice-nvidia-devices.service", "nvidia-persistenced.service"):
        host["units"][name] = {"exists": True, "active": True, "enabled": True}
    return host


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path, search_path=str(tmp_path / "bin"))


def put(machine, name, text=""):
    path = machine.path(name)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.fixture
def program(tmp_path):
    """Puts a shell script under a command's name into tmp_path/bin."""

    def write(name, script):
        path = tmp_path / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)

    return write
