"""Carries out a host's removal. Whatever tells of a thing goes after the thing, so the next run finishes this one."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
from dataclasses import dataclass, field
from typing import Any, Mapping, Sequence

from .._bundle import store as bundle_store
from .._driver import state as state_driver
from .._engines import rancher
from .._engines.state import ctr
from .._host import atomic, systemd
from .._host.footprint import UNITS
from .._host.machine import Machine
from .._packages import apt_manager, apt_unfinished
from .._packages import origin as package_origin
from .._packages.manager import Policy
from .._packages.step import manager_of
from .._power.state import MARK, UDEV_FOLDERS
from .._registry import data as registry_data
from . import shares
from .state import DATA_MARK

REGISTRY_USER = "gpuslice-registry"
MODULES = ("nvidia_uvm", "nvidia_peermem", "nvidia_drm", "nvidia_modeset", "nvidia")
_SKOPEO_CACHE = "/var/lib/containers/cache"
# These go once they are empty.
FOLDERS = (
    "/etc/gpuslice",
    "/opt/gpuslice",
    *(f"{UNITS}/{name}.service.d" for name in ("nvidia-persistenced", "docker", "containerd")),
)


@dataclass
class Removal:
    stop: list[str] = field(default_factory=list)
    # Links to make or, with no target, to remove.
    stand_ins: dict[str, str] = field(default_factory=dict)
    images: list[str] = field(default_factory=list)
    needs_idle_cards: bool = False
    unload_driver: bool = False
    runfile: bool = False
    holds: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    udev_rules: list[str] = field(default_factory=list)
    data_to_keep: str = ""
    data_to_delete: str = ""
    paths: list[str] = field(default_factory=list)
    initramfs: list[list[str]] = field(default_factory=list)


def perform(machine: Machine, removal: Removal, check_mode: bool) -> dict[str, Any]:
    """Raises ValueError, PackageError or OSError."""
    if not check_mode:
        _stop(machine, removal)
        _link(machine, removal.stand_ins)
        if removal.images:
            machine.require(*ctr()[0], "--namespace", "k8s.io", "images", "remove", *removal.images)
        if removal.unload_driver:
            # One that something holds stays loaded until the next boot.
            machine.run("rmmod", *MODULES)
        if removal.runfile:
            machine.require("nvidia-uninstall", "--silent")
    packages = _packages(machine, removal, check_mode)
    if not check_mode:
        for name in removal.udev_rules:
            _restore_rules(machine, name)
        if "skopeo" in packages:
            for name in machine.glob(f"{_SKOPEO_CACHE}/blob-info-cache-*"):
                _remove(machine, name)
            _remove_empty(machine, _SKOPEO_CACHE, os.path.dirname(_SKOPEO_CACHE))
        _data(machine, removal)
        _files(machine, removal.paths)
        for command in removal.initramfs:
            machine.require(*command)
    removed = [*removal.paths, *(name for name, target in removal.stand_ins.items() if not target), *removal.images]
    removed += [removal.data_to_delete] if removal.data_to_delete else []
    other = removal.stand_ins or removal.holds or removal.udev_rules or removal.runfile
    return {
        "changed": bool(removed or packages or other),
        "removed": removed,
        "packages": packages,
        "released": removal.holds,
        "needed": [name for name in removal.packages if name not in packages],
    }


def _stop(machine: Machine, removal: Removal) -> None:
    """Jobs are looked for on both sides: a share can start as long as the daemon runs."""
    units = removal.stop
    _refuse_jobs(machine, removal)
    if not units:
        return
    for unit in units:
        systemd.control(machine, "stop", unit)
    try:
        _refuse_jobs(machine, removal)
    except ValueError:
        systemd.control(machine, "start", *units, check=False)
        raise
    systemd.control(machine, "reset-failed", *units, check=False)


def _refuse_jobs(machine: Machine, removal: Removal) -> None:
    shares.refuse(machine)
    if removal.needs_idle_cards and (users := state_driver.card_users(machine)):
        raise ValueError(
            f"The driver is in use by {', '.join(users)}, and can't be removed. Run again when the GPUs are idle."
        )


def _link(machine: Machine, links: Mapping[str, str]) -> None:
    for name, target in links.items():
        path = machine.path(name)
        if target:
            atomic.link(path, target)  # a shim may call it at any time
        else:
            path.unlink(missing_ok=True)
            if name.startswith(rancher.LINKS):
                _remove_empty(machine, rancher.LINKS, os.path.dirname(rancher.LINKS))


def _packages(machine: Machine, removal: Removal, check_mode: bool) -> list[str]:
    was_killed = machine.exists(apt_unfinished.RECORD)
    if not (removal.holds or removal.packages or was_killed or machine.exists(package_origin.RECORD)):
        return []
    # In check mode our holds are still there. A package that another holds is not in the plan.
    manager = manager_of(machine, policy=Policy(may_change_held=check_mode))
    if was_killed and not check_mode:
        manager.finish()
    if removal.holds and not check_mode:
        package_origin.release(manager, removal.holds)
    removed = package_origin.remove(manager, removal.packages, check_mode)
    if not check_mode:
        package_origin.forget(manager)
    return removed


def _restore_rules(machine: Machine, name: str) -> None:
    """A file that is then the system's own again was our copy."""
    path, former = machine.path(name), machine.text(name).replace(MARK, "")
    if any(machine.text(f"{folder}/{path.name}") == former for folder in UDEV_FOLDERS[1:]):
        path.unlink()
    else:
        atomic.write(path, former.encode(), 0o644)


def _data(machine: Machine, removal: Removal) -> None:
    # A folder with only the mark in it would be refused as a stranger's by the next install.
    if removal.data_to_keep and machine.exists(f"{removal.data_to_keep}/{registry_data.STORE}"):
        machine.path(f"{removal.data_to_keep}/{DATA_MARK}").write_text("version 1\n")
    if folder := removal.data_to_delete:
        _remove(machine, f"{folder}/{registry_data.STORE}")
        _remove_empty(machine, f"{folder}/docker")
        machine.run("userdel", REGISTRY_USER)  # most hosts have the package's user instead
        _remove(machine, f"{folder}/{DATA_MARK}")
        _remove_empty(machine, folder)


def _files(machine: Machine, names: Sequence[str]) -> None:
    # An install that was killed leaves it.
    if names and machine.text(apt_manager.POLICY) == apt_manager.NO_START:
        apt_manager.restore_policy(machine)
    units = [name for name in names if name.startswith(UNITS)]
    for name in units:
        _remove(machine, name)
    if units:
        systemd.control(machine, "daemon-reload")
    if "/run/gpuslice" in names:
        # A share's folder is a file system of its own, which stays if the share ends while the daemon is down.
        for mount in re.findall(r"^\S+ (/run/gpuslice/\S+) ", machine.text("/proc/mounts"), re.MULTILINE):
            machine.require("umount", "--lazy", mount)
    for name in names:
        _remove(machine, name)
    stores = [os.path.dirname(name) for name in names if os.path.basename(name) == bundle_store.MARK]
    _remove_empty(machine, *stores, *(FOLDERS if names else ()))


def _remove(machine: Machine, name: str) -> None:
    path = machine.path(name)
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif os.path.ismount(path):
        for child in path.iterdir():
            _remove(machine, f"{name}/{child.name}")
    else:
        shutil.rmtree(path)


def _remove_empty(machine: Machine, *names: str) -> None:
    for name in names:
        with contextlib.suppress(OSError):
            machine.path(name).rmdir()
