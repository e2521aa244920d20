"""Reads what matters on a POWER host: who brings hot-added memory online, and whether the GPUs' is."""

from __future__ import annotations

import os
import re
from typing import Any

from .._host.machine import Machine
from .._host.snapshot import Power

# Of files with one name, udev reads only the first.
UDEV_FOLDERS = ("/etc/udev/rules.d", "/run/udev/rules.d", "/usr/lib/udev/rules.d", "/lib/udev/rules.d")
MARK = "# Disabled by gpuslice: "
AUTO_ONLINE = "/sys/devices/system/memory/auto_online_blocks"


def read(machine: Machine) -> Power | None:
    number = generation(machine)
    if not number:
        return None
    return {
        "generation": number,
        "rules": _memory_rules(machine),
        "kernel_onlines": machine.text(AUTO_ONLINE).startswith("online"),
        "card_memory": card_memory(machine),
    }


def generation(machine: Machine) -> int:
    """8 for POWER8, and so on; 0 for any other processor."""
    processor = re.search(r"^cpu\s*:\s*POWER(\d+)", machine.text("/proc/cpuinfo"), re.MULTILINE)
    return int(processor[1]) if processor else 0


def card_memory(machine: Machine) -> dict[str, str]:
    """The driver's word, such as online or online_failed, for each GPU whose memory is a NUMA node."""
    states = {}
    for name in machine.glob("/proc/driver/nvidia/gpus/*/numa_status"):
        status = re.search(r"^Status:\s*(\S+)", machine.text(name), re.MULTILINE)
        states[name.split("/")[-2].lower()] = status[1] if status else "unreadable"
    return states


def _memory_rules(machine: Machine) -> dict[str, dict[str, Any]]:
    """The rule's file has another name in each release, and sites add their own, so every file is looked at."""
    boot = re.search(r"^btime (\d+)", machine.text("/proc/stat"), re.MULTILINE)
    in_force: dict[str, str] = {}
    for path in (path for folder in UDEV_FOLDERS for path in machine.glob(f"{folder}/*.rules")):
        in_force.setdefault(os.path.basename(path), path)
    rules = {}
    for name, path in in_force.items():
        text = machine.text(path)
        if re.search(r'SUBSYSTEM\s*[!=]=\s*"memory"', text):
            newer = boot is not None and machine.path(path).stat().st_mtime > int(boot[1])
            rules[name] = {"text": text, "edited_since_boot": newer and path.startswith("/etc/")}
    return rules
