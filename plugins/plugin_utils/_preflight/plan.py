"""Finds everything that would stop a run on a host, each with its fix."""

from __future__ import annotations

from datetime import timedelta
from typing import Any, Mapping, Sequence

from ...module_utils._driver import reboot as plan_reboot
from ...module_utils._host.snapshot import Host
from .._driver import plan as plan_driver
from .._driver.choices import Choices
from .._engines import toolkit as plan_toolkit
from .._host.facts import Platform, describe
from .._packages import plan as plan_sources
from .._power import plan as plan_power

ARCHITECTURES = ("x86_64", "aarch64", "ppc64le")
# A driver brings a compiler and the kernel's headers, and is built under /var.
FREE_MIB_FOR_DRIVER = {"/usr": 2048, "/var": 1024}
FREE_MIB = {"/usr": 256, "/var": 256, "/opt": 64}
# Our certificates start a day before they are made. Debian's security index is valid for a week.
MOST_SECONDS_BEHIND, MOST_SECONDS_AHEAD = 3600, 3 * 86400


def host_problems(host: Host, platform: Platform, settings: plan_sources.Settings, allow_reboot: bool) -> list[str]:
    problems = []
    if not host["is_root"]:
        problems.append("The tasks do not run as root. Connect as root, or as a user who may use sudo.")
    if not host["systemd"]:
        problems.append("The host was not booted with systemd, which runs our services. Use a host that is.")
    lacking = settings.registry_packages
    if settings.registry and lacking and not platform["package_manager"]:
        problems.append(
            f"This host is to serve the registry, but {' and '.join(lacking)} cannot be installed on {describe(host)}. "
            "Put a Debian or Ubuntu host in the group registry."
        )
    if settings.gpu:
        problems += _gpu_problems(host, platform, settings, allow_reboot)
    problems += _docker_problems(host, platform, settings)
    sources = plan_sources.plan(host, platform, settings)
    problems += sources.problems + _clock_problems(host)
    if sources.refresh:
        problems += _lock_problems(host)

    # A full disk must not stop a run that installs nothing: it may be the one that fixes the host.
    needed = dict(FREE_MIB) if sources.refresh or (settings.gpu and not host["release"]) else {}
    if settings.gpu and plan_driver.plan(host, platform, Choices.read(settings.driver)).install:
        needed.update(FREE_MIB_FOR_DRIVER)
    return problems + space_problems(host, needed)


def exclusion_problems(
    excluded: Sequence[str], host: Host, gpu_hosts: Sequence[str], hostvars: Mapping[str, Mapping[str, Any]]
) -> list[str]:
    """A wrong number would leave the GPU that was meant on offer. One list of UUIDs may serve a whole site."""

    def may_have(other: Host | None, uuid: str) -> bool:
        uuids = other.get("card_uuids") if other else None
        return not uuids or any(own.lower().startswith(uuid.lower()) for own in uuids)

    count = max(len(host["cards"]), host["driver"]["cards"])
    problems = []
    for name in filter(None, (str(each).strip() for each in excluded)):
        if name.isdigit():
            if 0 < count <= int(name):
                problems.append(
                    f"gpuslice_exclude_cards names GPU {name}, but the host's GPUs are 0 to {count - 1}. "
                    "Give each host the numbers or UUIDs that `nvidia-smi -L` shows there."
                )
        elif not (may_have(host, name) or any(may_have(hostvars[h].get("gpuslice_host"), name) for h in gpu_hosts)):
            problems.append(f"gpuslice_exclude_cards names {name}, which no host has. See `nvidia-smi -L`.")
    return problems


def space_problems(host: Host, needed_mib: Mapping[str, int]) -> list[str]:
    return [
        f"{folder} has {host['free_mib'][folder]} MiB free and needs {mib} MiB. Make room there."
        for folder, mib in needed_mib.items()
        if host["free_mib"][folder] < mib
    ]


def _gpu_problems(host: Host, platform: Platform, settings: plan_sources.Settings, allow_reboot: bool) -> list[str]:
    if host["architecture"] not in ARCHITECTURES:
        return [f"{describe(host)} is not supported. Use a host with one of {', '.join(ARCHITECTURES)}."]
    problems = []
    if not host["cards"] and not host["driver"]["works"]:
        problems.append(
            "No NVIDIA GPU is on the PCI bus. Take the host out of the group gpu, "
            "or check with `lspci -d 10de:` that its GPU is seated or passed through."
        )
    elif host["cards"] and all(card["driver"] == "vfio-pci" for card in host["cards"]):
        problems.append(
            "Every GPU is bound to vfio-pci, for virtual machines. Put those machines in the group gpu instead."
        )
    problems += plan_driver.sharing_problems(host, platform)
    driver = plan_driver.plan(host, platform, Choices.read(settings.driver))
    problems += driver.problems + plan_toolkit.plan(host, platform, settings.toolkit_version).problems

    # A reboot that follows from a change is the changing role's to report; until then it would fix nothing.
    power = plan_power.plan(host)
    pending = "" if driver.install or driver.nouveau != "absent" else driver.reboot
    refusal = plan_reboot.refusal(
        host, pending or ("" if power.files or power.sets_kernel else power.reboot), allow_reboot
    )
    return [*problems, refusal] if refusal else problems


def _docker_problems(host: Host, platform: Platform, settings: plan_sources.Settings) -> list[str]:
    conflicts = [other for name in settings.docker_packages for other in platform["docker_conflicts"].get(name, ())]
    rivals = [name for name in conflicts if name in host["packages"]]
    if not rivals:
        return []
    return [
        f"Installing Docker would remove {' and '.join(rivals)}. Remove that yourself if no job needs it, name other "
        "packages in container_runtime_docker_packages, or set container_runtime_install_docker to never."
    ]


def _clock_problems(host: Host) -> list[str]:
    skew = host.get("clock_skew", 0)
    if -MOST_SECONDS_BEHIND <= skew <= MOST_SECONDS_AHEAD:
        return []
    way, verdict = ("behind", "not valid yet") if skew < 0 else ("ahead of", "expired")
    return [
        f"The clock is {timedelta(seconds=abs(skew))} {way} the controller's, so certificates and signed indexes "
        f"would count as {verdict}. Set the one that is wrong, for example with `timedatectl set-ntp true`."
    ]


def _lock_problems(host: Host) -> list[str]:
    if lock := host.get("package_lock"):
        return [
            f"The package manager is locked: process {lock['pid']} ({lock['command'] or 'unknown'}) holds "
            f"{lock['file']}. Run again when it has ended, or raise preflight_lock_timeout. Do not delete the file."
        ]
    if host.get("dpkg_interrupted"):
        return ["dpkg was interrupted, and apt will not work. Run `dpkg --configure -a`."]
    return []
