"""Decides what a host's driver needs. A driver that is there is loaded or completed, and replaced only on request."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Mapping

from ...module_utils._driver.reboot import USERS_SHOWN
from ...module_utils._host.snapshot import Host
from .._host.facts import Platform
from .._power import plan as plan_power
from . import fabric as plan_driver_fabric
from . import install
from .choices import Choices, branch_of
from .fabric import FabricPlan
from .install import Installation, driver_set, kernel_set, present_version
from .offers import recognise
from .selection import Target

UNIT = "gpuslice-nvidia-devices.service"
PERSISTENCED = "nvidia-persistenced.service"
PERSISTENCE_MODE = f"/etc/systemd/system/{PERSISTENCED}.d/gpuslice.conf"


@dataclass
class DriverPlan(Installation):
    sign: bool = False
    nouveau: str = "absent"
    # The commands that make the initramfs anew.
    initramfs: list[list[str]] = field(default_factory=list)
    reboot: str = ""
    start: bool = False
    link: bool = False
    persistence: bool = False
    # What the host's persistence daemon lacks: "unit", "mode" or nothing.
    persistence_lacks: str = ""
    start_persistence: bool = False
    fabric: FabricPlan = field(default_factory=FabricPlan)
    hold: list[str] = field(default_factory=list)
    # In a replacement: whether the driver that is loaded must go.
    swaps: bool = False

    @property
    def has_work(self) -> bool:
        """Whether the role has anything to do or to say, apart from its own unit."""
        changes = (self.steps, self.runfile, self.hold, self.sign, self.nouveau != "absent", self.reboot, self.link)
        services = (self.start, self.persistence_lacks, self.start_persistence, self.fabric.start, self.fabric.steps)
        return any((self.problems, self.notes, *changes, *services))


def plan(host: Host, platform: Platform, choices: Choices | None = None) -> DriverPlan:
    choices, driver = choices or Choices(), host["driver"]
    if choices.problems:
        return DriverPlan(list(choices.problems))
    if choices.replace:
        return replacement(host, platform, choices)
    is_whole = driver["works"] or (driver["libcuda"] and "nvidia-smi" in driver["commands"] and driver["module"])
    complete = install.lacking_tools if is_whole else install.completion
    installation = complete(host, platform, choices)
    result = _around(installation, host, platform, choices)
    if is_whole and driver["loaded"] and not driver["works"]:
        _diagnose(result, host)
    if is_whole:
        result.notes += _notes_on_adoption(host, platform, choices)
    return result


def replacement(host: Host, platform: Platform, choices: Choices) -> DriverPlan:
    """The plan that puts exactly the chosen driver in place of the host's. site.yml never asks for it."""
    result = DriverPlan(**vars(install.replacement(host, platform, choices)))
    result.sign = choices.signs and result.builds
    # A change that was cut short may have left the new driver on disk and the old one loaded.
    driver = host["driver"]
    result.swaps = not result.problems and (result.builds or driver["loaded"] not in (None, driver["installed"]))
    if result.swaps and host["card_users"]:
        users = ", ".join(host["card_users"][:USERS_SHOWN])
        return DriverPlan([f"The driver is in use by {users}, and is not replaced. Run again when the GPUs are idle."])
    result.initramfs = initramfs(host) if result.swaps else []
    return result


def sharing_problems(host: Host, platform: Platform) -> list[str]:
    """GPUs that a driver would run, but that can't be shared."""
    models = platform["integrated_gpus"]
    return [
        f"The GPU 10de:{device} ({models[device]}) uses the host's memory and reports no memory of its own, so "
        "gpuslice can't divide it into shares. Take the host out of the group gpu."
        for device in dict.fromkeys(Target.of(host).device_ids)
        if device in models
    ]


def _around(installation: Installation, host: Host, platform: Platform, choices: Choices) -> DriverPlan:
    result, driver = DriverPlan(**vars(installation)), host["driver"]
    if choices.hold and platform["package_manager"]:
        held = [*driver_set(host, platform), *kernel_set(host, platform)]
        result.hold = [name for name in held if name not in host["held"]]
    result.sign = choices.signs and not driver["loaded"]
    result.start = not (driver["works"] and _has_nodes(driver) and host["units"][UNIT]["active"])
    result.link = bool(driver["unlinked"])
    _plan_persistence(result, host, choices)
    if not driver["works"]:
        result.nouveau = driver["nouveau"]
    if result.nouveau != "absent":
        result.initramfs = initramfs(host)
    if result.nouveau == "busy":
        result.reboot = "nouveau holds the GPUs and cannot be unloaded"

    version = (driver["loaded"] if driver["works"] else driver["installed"]) or (
        choices.version if result.runfile else ""
    )
    result.fabric = plan_driver_fabric.plan(host, platform, choices, version)
    result.problems += result.fabric.problems
    result.notes += result.fabric.notes
    result.install.update(result.fabric.install)
    result.repositories = list(dict.fromkeys([*result.repositories, *result.fabric.repositories]))
    if platform["driver_nvidia_system"]:
        result.repository_path = f"{platform['driver_nvidia_system']}/{platform['driver_nvidia_architecture']}"
    return result


def _plan_persistence(result: DriverPlan, host: Host, choices: Choices) -> None:
    driver, unit = host["driver"], host["units"][PERSISTENCED]
    result.persistence = choices.persistence or plan_power.is_power9(host)
    if not result.persistence:
        return
    # A daemon that somebody starts without systemd stays theirs.
    runs = unit["active"] or driver["persistenced"]["runs"]
    if "nvidia-persistenced" in driver["commands"] and not (unit["exists"] or runs):
        result.persistence_lacks = "" if driver["persistenced"]["in_etc"] else "unit"
    elif driver["persistenced"]["idles"] and PERSISTENCE_MODE not in host["files"]:
        result.persistence_lacks = "mode"
    result.start_persistence = not runs and (unit["exists"] or result.persistence_lacks == "unit")


def _diagnose(result: DriverPlan, host: Host) -> None:
    driver = host["driver"]
    if driver["installed"] not in (None, driver["loaded"]):
        result.reboot = f"driver {driver['loaded']} is loaded but {driver['installed']} is installed"
        # It may hold the old module, which the reboot would load again.
        result.initramfs = initramfs(host)
    elif driver["library"] not in (None, driver["loaded"]):
        result.problems.append(
            f"The driver's modules are {driver['loaded']}, on disk too, and its libraries {driver['library']}. "
            "Reinstall one of the two so that they have one version, and reboot."
        )
    else:
        result.problems.append(
            f"Driver {driver['loaded']} is loaded, but `nvidia-smi -L` fails: {driver['error']}. "
            "Look for NVRM in `dmesg` and fix the GPU or the driver; a loaded driver is never replaced."
        )


def _notes_on_adoption(host: Host, platform: Platform, choices: Choices) -> list[str]:
    driver, version, notes = host["driver"], present_version(host), []
    if version and choices.branch and (branch_of(version) != choices.branch or choices.version not in ("", version)):
        notes.append(f"Driver {version} is kept, although the inventory asks for {choices.version or choices.branch}.")
    if driver["works"] and driver["installed"] not in (None, driver["loaded"]):
        notes.append(f"Driver {driver['loaded']} runs, but the next boot loads {driver['installed']}.")
    if driver["mig"]:
        cards = ", ".join(map(str, driver["mig"]))
        notes.append(f"In MIG mode, and so left alone and given no shares: GPU {cards}.")
    if choices.hold and (kernels := kernel_set(host, platform)):
        notes.append(
            f"The driver's modules come prebuilt for each kernel, so {' and '.join(kernels)} is held with the driver, "
            "and the kernel gets no updates. docs/reference/drivers.md says how to update both together."
        )
    if withdrawal := install.withdrawal(recognise(platform, host["packages"], branch_of(version), "")):
        notes.append(f"The next kernel may come without a driver: {withdrawal}")
    if set(platform["imex_ids"]) & set(Target.of(host).device_ids) and "nvidia-imex" not in driver["commands"]:
        notes.append(
            "This host's GPUs reach those of other hosts over NVLink only through NVIDIA's service IMEX, which it "
            f"lacks. For such jobs, install nvidia-imex {version} and list the hosts in "
            "/etc/nvidia-imex/nodes_config.cfg, or use the compute domains of NVIDIA's DRA driver."
        )
    return notes


def initramfs(host: Host) -> list[list[str]]:
    """For the running kernel and the one that likely boots next. The others stay as a way back."""
    commands = host["driver"]["commands"]
    kernels = dict.fromkeys(filter(None, [host["kernel"], host["driver"]["newest_kernel"]]))
    if "update-initramfs" in commands:
        return [["update-initramfs", "-u", "-k", kernel] for kernel in kernels]
    return [["dracut", "--force", "--kver", kernel] for kernel in kernels if "dracut" in commands]


def _has_nodes(driver: Mapping[str, Any]) -> bool:
    wanted = ["/dev/nvidiactl", *(["/dev/nvidia-uvm"] if "nvidia-modprobe" in driver["commands"] else [])]
    return all(node in driver["nodes"] for node in wanted)
