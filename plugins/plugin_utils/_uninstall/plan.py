"""What an uninstall takes from each host, what it leaves and why, and when it is refused."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from ...module_utils._engines import rancher
from ...module_utils._engines.changes import NVIDIA_RUNTIME
from ...module_utils._host.footprint import DRIVER_CACHE, RUNTIME_SHIM, UNITS
from ...module_utils._host.snapshot import Host
from ...module_utils._packages.origin import DOCKER, DRIVER, REGISTRY, TOOLKIT
from ...module_utils._packages.specs import select
from ...module_utils._registry import state as state_registry
from ...module_utils._uninstall.apply import Removal
from ...module_utils._uninstall.docker import WOULD_BE_UNCAPPED
from ...module_utils._uninstall.state import STREAM
from .._common.words import listed
from .._driver import plan as plan_driver
from .._driver.install import driver_set
from .._host.facts import Platform
from .._inventory import inventory

Found = Mapping[str, Any]  # what the module uninstall_state says
_REGISTRY_PACKAGES = ("docker-registry", "docker-distribution")
_CNI = "containernetworking-plugins"  # comes with Debian's skopeo
_SERVICES = ["nvidia-persistenced.service", "nvidia-fabricmanager.service"]


@dataclass(frozen=True)
class Options:
    driver: bool = False
    registry_data: bool = False
    keep_packages: Sequence[str] = ()
    driver_file: str = ""


@dataclass
class Plan:
    removal: Removal = field(default_factory=Removal)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # Our own Python, which no module can remove from under itself.
    python: list[str] = field(default_factory=list)


def is_installed(found: Found) -> bool:
    """Whether the host shares its GPUs or pulls from the site's registry."""
    return bool(found["paths"]["sharing"] or set(found["engines"]) - {"docker"})


def to_ask(groups: Mapping[str, Sequence[str]], leaving: Sequence[str]) -> list[str]:
    """The hosts outside --limit that matter: all of them, where the site's shared parts might go."""
    central = {inventory.registry_host(groups), *groups.get("kube_control_plane", ())}
    return [host for host in inventory.site_hosts(groups) if host not in leaving] if central & set(leaving) else []


def site(
    groups: Mapping[str, Sequence[str]], leaving: Mapping[str, Found | None], asked: Sequence[Mapping[str, Any]]
) -> dict[str, Any]:
    """`asked` are the results for the hosts of `to_ask`. One that gave no answer may have gpuslice."""
    staying = [
        each["item"] if "found" in each else f"{each['item']} (which does not answer)"
        for each in asked
        if "found" not in each or is_installed(each["found"])
    ]
    problems, control_plane = [], set(groups.get("kube_control_plane", ())) & set(leaving)
    for host, found in leaving.items():
        if found and found["shares"]:
            problems.append(f"Shares run on {host}: {listed(found['shares'])}.")
        if found and staying and host == inventory.registry_host(groups) and (served := _served(found)):
            problems.append(
                f"{host} serves {served} to {listed(staying)}. Uninstall those too, or first put another host in the "
                "group registry and run site.yml."
            )
        elif found and staying and host in control_plane and is_installed(found):
            problems.append(
                f"{host} is in the control plane, where our scheduler and webhook run for {listed(staying)}. Uninstall "
                "those too, or, if it leaves the control plane, first move it from kube_control_plane to the group gpu."
            )
    return {"problems": problems, "whole": bool(control_plane) and not staying}


def plan(host: Host, found: Found, platform: Platform, options: Options) -> Plan:
    result, paths = Plan(), found["paths"]
    removal = result.removal
    removal.paths = [*paths["sharing"], *paths["sources"], *paths["registry"], *paths["bundle"]]
    removal.images, removal.holds = list(found["containerd_images"]), list(found["holds"])
    if found["is_upgrading"]:
        result.problems.append("A change of its driver is under way. Finish it with playbooks/upgrade.yml.")
    asking = [each["name"] for each in found["containers"] if each["asks_share"]] + found["containerd_asking"]
    if asking and paths["sharing"]:
        result.problems.append(WOULD_BE_UNCAPPED.format(listed(asking)))
    _stand_ins(result, found)
    going = [REGISTRY]
    going += [DRIVER] if _driver(result, host, found, platform, options) else []
    for part, name, user in (
        (TOOLKIT, "NVIDIA's container toolkit", _toolkit_user(host, found)),
        (DOCKER, "Docker", _docker_user(host, found)),
    ):
        if not user:
            going.append(part)
        elif part in found["packages"].values():
            result.notes.append(f"{name}, which gpuslice installed, stays: {user}.")

    theirs = [name for name in host["held"] if name not in found["holds"]]
    kept = {*select(options.keep_packages, found["packages"]), *theirs}
    if host.get("registry", {}).get("foreign"):
        kept.update(_REGISTRY_PACKAGES)  # somebody has since made a registry of their own with it
    if _CNI in found["packages"] and (host["units"]["kubelet.service"]["exists"] or host["engines"].get("rancher")):
        kept.add(_CNI)
        result.notes.append(f"The package {_CNI} stays: the pods' network may rest on its programs.")
    removal.packages = [name for name, part in found["packages"].items() if part in going and name not in kept]
    _registry_data(result, found, options)
    removal.stop = [*_units(removal.paths), *(_SERVICES if removal.unload_driver else ())]
    if paths["sharing"]:
        _notes_on_others(result, host, found, platform, theirs)
    # A later run needs it for whatever stays.
    if not (result.notes or kept & set(found["packages"])):
        result.python = list(found["python"])
    elif found["python"]:
        result.notes.append(f"The Python in {found['python'][-1]} stays as long as anything else of ours does.")
    return result


def notes(planned: Sequence[str], kept_for: Sequence[str], needed: Sequence[str]) -> list[str]:
    """With what only the host could tell: the containers that keep a runtime, and the packages that others need."""
    runtime = (
        f"Docker keeps a runtime of ours, with NVIDIA's own program, for the containers {listed(kept_for)}. "
        "A later run removes it once they are gone."
    )
    packages = f"Other packages need these, which gpuslice installed: {listed(needed)}."
    return [*planned, *([runtime] if kept_for else []), *([packages] if needed else [])]


def _served(found: Found) -> str:
    paths = found["paths"]
    has_registry = state_registry.FOLDER in paths["registry"]
    return " and ".join(name for name, has in (("the registry", has_registry), ("the bundle", paths["bundle"])) if has)


def _units(paths: Sequence[str]) -> list[str]:
    """A socket or a timer would start its service again, and the collector starts the registry as it ends."""
    units = [os.path.basename(name) for name in paths if os.path.dirname(name) == UNITS]
    return sorted(units, key=lambda unit: (unit.endswith(".service"), "-collect" not in unit))


def _stand_ins(result: Plan, found: Found) -> None:
    """A container's shim goes on calling the program that made the container, by its path."""
    shims, present, removal = found["shims"], found["stand_ins"], result.removal
    if RUNTIME_SHIM not in removal.paths and not present:
        return
    wanted = {name: NVIDIA_RUNTIME for name in shims if os.path.dirname(name) == rancher.LINKS}
    if RUNTIME_SHIM in shims or wanted:
        runc = next(filter(None, (shims.get(name) for name in (RUNTIME_SHIM, *wanted))), "")
        wanted = {RUNTIME_SHIM: runc, **wanted}
        removal.paths = [name for name in removal.paths if name != RUNTIME_SHIM]
        result.notes.append(
            f"{RUNTIME_SHIM} stays as a link to runc, since running containers or pods are stopped and entered through "
            "it. A later run removes it once those have been restarted."
        )
        if not runc:
            result.problems.append("Containers run through gpuslice-runtime, and no runc is there to take its place.")
    changes = {**dict.fromkeys(reversed(list(present)), ""), **wanted}
    removal.stand_ins = {name: target for name, target in changes.items() if present.get(name) != target}


def _driver(result: Plan, host: Host, found: Found, platform: Platform, options: Options) -> bool:
    """Whether its packages go."""
    paths, removal, packages = found["paths"], result.removal, driver_set(host, platform)
    ours = [name for name in packages if name in found["packages"]]
    has_installer = "nvidia-uninstall" in host["driver"]["commands"]
    runfile = has_installer and DRIVER_CACHE in paths["boot"] and options.driver_file.strip().endswith(".run")
    if not options.driver:
        staying = [*(paths["boot"] if ours or runfile else ()), *paths["driver"], *found["udev_rules"]]
        removal.paths += [name for name in paths["boot"] if name not in staying]
        if staying or DRIVER in found["packages"].values():
            files = f", with what it needs at boot: {listed(staying)}" if staying else ""
            result.notes.append(
                f"The driver stays{files}. With uninstall_driver=true, what gpuslice put in for it goes."
            )
        return False

    removal.paths += [*paths["boot"], *paths["driver"]]
    removal.udev_rules, removal.runfile = list(found["udev_rules"]), runfile
    is_whole = bool(ours) and ours == packages and not has_installer and not select(options.keep_packages, ours)
    removal.unload_driver = runfile or is_whole
    removal.paths += [STREAM] if is_whole and found["has_stream"] else []
    removal.needs_idle_cards = bool(ours or runfile)
    if removal.needs_idle_cards and host["card_users"]:
        result.problems.append(f"The driver is in use by {listed(host['card_users'])}, and can't be removed.")
    if removal.unload_driver or any("nouveau" in name for name in paths["driver"]):
        removal.initramfs = plan_driver.initramfs(host)
    if not removal.unload_driver and paths["boot"] and host["driver"]["module"]:
        result.notes.append("The driver stays: nothing on the host shows that gpuslice installed it.")
    return True


def _toolkit_user(host: Host, found: Found) -> str:
    if seeing := [each["name"] for each in found["containers"] if each["sees_cards"] and not each["asks_share"]]:
        return f"the containers {listed(seeing)} get their GPUs through it"
    if any("nvidia-container" in program for program in found["shims"]):
        return "running containers were started through it"
    if found["engines_name_toolkit"]:
        return "an engine's settings name its runtime"
    return "jobs are using the GPUs" if host["card_users"] else ""


def _docker_user(host: Host, found: Found) -> str:
    if host["units"]["kubelet.service"]["exists"]:
        return "the host has a kubelet"
    if found["docker_is_used"]:
        return "it has containers, images or volumes, or is stopped"
    return "containers run through its containerd" if found["shims"] else ""


def _registry_data(result: Plan, found: Found, options: Options) -> None:
    folder = found["registry_data"]
    if folder and options.registry_data:
        result.removal.data_to_delete = folder
    elif folder:
        result.removal.data_to_keep = folder if found["paths"]["registry"] else ""
        result.notes.append(f"The registry's images stay in {folder}. With uninstall_registry_data=true they go.")


def _notes_on_others(result: Plan, host: Host, found: Found, platform: Platform, held: Sequence[str]) -> None:
    """Said once, by the run that takes the sharing away."""
    if found["notebook_work"]:
        result.notes.append(f"The notebooks' work stays: {listed(found['notebook_work'])}.")
    ever_held = {*driver_set(host, platform), *platform["toolkit_packages"]}
    if platform["package_manager"] == "apt" and (unknown := sorted(ever_held.intersection(held))):
        result.notes.append(
            f"Holds that gpuslice has no record of setting stay. To lift them: apt-mark unhold {' '.join(unknown)}"
        )
