"""Reads the state of NVIDIA's driver and container toolkit without loading anything."""

from __future__ import annotations

import os
import re

from .._host import pci
from .._host.machine import Machine
from .._host.snapshot import Driver, Toolkit
from .signing import is_enrolled, read

# Debian renames the module after its packages; the rest of NVIDIA's family, and nvidiafb, must not count.
# Nor must nvidia.ko.sig, which Ubuntu installs for every branch.
MODULE = re.compile(r"nvidia(-current|-tesla(-\d+)?|-legacy-\d+xx)?(-open)?\.ko(\.(gz|xz|zst))?")
TOOLKIT_COMMANDS = ("nvidia-container-runtime", "nvidia-container-runtime-hook", "nvidia-container-cli")
TOOLKIT_CONFIG = "/etc/nvidia-container-runtime/config.toml"
COMMANDS = (
    "nvidia-smi",
    "nvidia-modprobe",
    "nvidia-persistenced",
    "nvidia-imex",
    "nvidia-uninstall",
    "dkms",
    "update-initramfs",
    "dracut",
)
SECURE_BOOT = "/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
# Set by `mokutil --disable-validation`.
VALIDATION_OFF = "/sys/firmware/efi/efivars/MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23"
DKMS_CERTIFICATES = ("/var/lib/dkms/mok.pub", "/var/lib/shim-signed/mok/MOK.der")
# These hold the GPUs open on an idle host. The kernel keeps 15 characters of a name.
SERVICES = ("nvidia-persiste", "nv-fabricmanage", "nv-hostengine", "nvidia-imex", "dcgm-exporter", "nvidia-device-p")


def driver(machine: Machine, kernel: str) -> Driver:
    loaded = _loaded_version(machine)
    module = _module_file(machine, kernel)
    libraries = machine.run("ldconfig", "-p").text
    secure_boot = has_secure_boot(machine)
    state: Driver = {
        "loaded": loaded,
        "module": module,
        "installed": _module_version(machine, module),
        "libcuda": "libcuda.so.1 " in libraries,
        "commands": [name for name in COMMANDS if machine.which(name)],
        "library": _library_version(machine, libraries),
        "headers": machine.exists(f"/lib/modules/{kernel}/build"),
        "in_dkms": bool(machine.glob("/usr/src/nvidia*/dkms.conf")),
        "newest_kernel": _newest_kernel(machine),
        "unlinked": _unlinked_nodes(machine),
        "persistenced": _persistenced(machine),
        "switches": _has_switches(machine),
        "mig": [],
        "nodes": machine.glob("/dev/nvidia*"),
        "nouveau": _nouveau(machine),
        "secure_boot": secure_boot,
        "dkms_key_enrolled": secure_boot
        and any(is_enrolled(machine, read(machine, name)) for name in DKMS_CERTIFICATES),
        "cards": 0,
        "error": "",
        "works": False,
    }
    # Run as root, nvidia-smi would load the module, which a snapshot must not do.
    if loaded:
        listing = machine.run("nvidia-smi", "-L")
        state["cards"] = len(re.findall(r"^GPU \d+:", listing.text, re.MULTILINE))
        if listing.status or not state["cards"]:
            state["error"] = " ".join((listing.text + listing.errors).split())[-400:] or "it lists no GPU"
        if state["cards"]:
            modes = machine.run("nvidia-smi", "--query-gpu=index,mig.mode.current", "--format=csv,noheader")
            state["mig"] = [int(index) for index in re.findall(r"^(\d+), Enabled", modes.text, re.MULTILINE)]
    state["works"] = bool(state["cards"] and state["libcuda"])
    return state


def has_secure_boot(machine: Machine) -> bool:
    return machine.text(SECURE_BOOT).endswith("\x01") and not machine.text(VALIDATION_OFF).endswith("\x01")


def toolkit(machine: Machine) -> Toolkit:
    missing = [name for name in TOOLKIT_COMMANDS if not machine.which(name)]
    # NVIDIA's hook reads a container's eBPF device filter and loads it again with more rules. On POWER the kernel has
    # added instructions to it, which it accepts from nobody else.
    fails = os.uname().machine == "ppc64le" and machine.exists("/sys/fs/cgroup/cgroup.controllers")
    return {"works": not missing, "missing": missing, "fails_on_cgroups": fails, "config": machine.text(TOOLKIT_CONFIG)}


def card_users(machine: Machine) -> list[str]:
    """The jobs that hold a GPU open, as "name (pid)"."""
    users = []
    for process in machine.glob("/proc/[0-9]*"):
        name, pid = machine.text(f"{process}/comm").strip(), os.path.basename(process)
        if name in SERVICES or not any(file.startswith("/dev/nvidia") for file in machine.open_files(pid)):
            continue
        if not re.search(r"/gpuslice\.service$", machine.text(f"{process}/cgroup"), re.MULTILINE):
            users.append(f"{name} ({pid})")
    return users


def _loaded_version(machine: Machine) -> str | None:
    text = machine.text("/sys/module/nvidia/version") or machine.text("/proc/driver/nvidia/version")
    version = re.search(r"\b\d{3}\.\d+(\.\d+)?\b", text)
    return version[0] if version else None


def _module_file(machine: Machine, kernel: str) -> str | None:
    names = machine.glob(f"/lib/modules/{kernel}/**/nvidia*.ko*")
    return next((name for name in names if MODULE.fullmatch(os.path.basename(name))), None)


def _module_version(machine: Machine, module: str | None) -> str | None:
    if module is None:
        return None
    answer = machine.run("modinfo", "-F", "version", str(machine.path(module)))
    return (answer.text.strip() or None) if answer.status == 0 else None


def _library_version(machine: Machine, libraries: str) -> str | None:
    path = re.search(r"libcuda\.so\.1 .*=> (\S+)", libraries)
    version = path and re.search(r"\.so\.(\d{3}\.[\d.]+)$", os.path.realpath(machine.path(path[1])))
    return version[1] if version else None


def _newest_kernel(machine: Machine) -> str:
    kernels = [name.split("-", 1)[1] for name in machine.glob("/boot/vmlinu[xz]-*")]
    bootable = [kernel for kernel in kernels if machine.exists(f"/lib/modules/{kernel}")]
    return max(bootable, key=lambda kernel: [int(number) for number in re.findall(r"\d+", kernel)], default="")


def _unlinked_nodes(machine: Machine) -> list[str]:
    unlinked = []
    for name in machine.glob("/dev/nvidia*"):
        if machine.path(name).is_char_device():
            number = machine.path(name).stat().st_rdev
            if not machine.exists(f"/dev/char/{os.major(number)}:{os.minor(number)}"):
                unlinked.append(name)
    return unlinked


def _persistenced(machine: Machine) -> dict[str, bool]:
    pid = machine.text("/var/run/nvidia-persistenced/nvidia-persistenced.pid").strip()
    unit = "".join(
        machine.text(f"{folder}/systemd/system/nvidia-persistenced.service") for folder in ("/lib", "/usr/lib")
    )
    return {
        "runs": pid.isdigit() and machine.text(f"/proc/{pid}/comm").startswith("nvidia-persiste"),
        # As when it is masked.
        "in_etc": machine.exists("/etc/systemd/system/nvidia-persistenced.service"),
        # Ubuntu's unit starts the daemon with persistence off.
        "idles": "--no-persistence-mode" in unit,
    }


def _has_switches(machine: Machine) -> bool:
    """Beyond what PCI ids tell: the switches of an HGX B200 show only as network GPUs with this mark."""
    if machine.glob("/proc/driver/nvidia-nvswitch/devices/*"):
        return True
    # Reading a device's product data is slow, so only hosts with such GPUs are asked.
    if not any(card["device_id"] >= "2900" for card in pci.read_cards(machine.path("/sys"))):
        return False
    devices = machine.glob("/sys/bus/pci/devices/*")
    mellanox = [device for device in devices if machine.text(f"{device}/vendor").strip() == "0x15b3"]
    return any("SW_MNG" in machine.text(f"{device}/vpd") for device in mellanox)


def _nouveau(machine: Machine) -> str:
    if not machine.exists("/sys/module/nouveau"):
        return "absent"
    return "idle" if machine.text("/sys/module/nouveau/refcnt").strip() == "0" else "busy"
