"""What a host has of gpuslice, and who still uses it. It rests on files that every release has left."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
from dataclasses import asdict
from typing import Any

from .._bundle import store as bundle_store
from .._engines import rancher
from .._engines import record as engine_record
from .._engines import state as state_engines
from .._engines import trust as engine_trust
from .._engines.changes import NVIDIA_RUNTIME, SHIM, is_shim
from .._engines.record import Record
from .._engines.service import read_unit
from .._host import footprint
from .._host.footprint import BUNDLE_SETTINGS, RUNTIME_SHIM, UNITS
from .._host.machine import NOT_RUN, Machine
from .._packages import origin as package_origin
from .._packages.specs import PackageError
from .._packages.step import manager_of
from .._power.state import MARK
from .._registry import state as state_registry
from .._upgrade import record as upgrade_record
from . import shares
from .docker import OUR_IMAGE, Docker, asks_share

PERSISTENCED = f"{UNITS}/nvidia-persistenced.service"
STREAM = "/etc/dnf/modules.d/nvidia-driver.module"
PYTHON = "/opt/gpuslice/python"
# Left among the registry's images, so that a later run knows them for ours.
DATA_MARK = "gpuslice-kept"


def read(module: Any, machine: Machine, data_folder: str, bundle_folder: str) -> dict[str, Any]:
    """Raises ValueError, EngineError or PackageError, with a text for the operator."""
    paths = files(machine, bundle_folder)
    engines, packages = _engines(machine), _packages(machine)
    has_ours = engines["engines"] or packages["packages"]
    return {
        "paths": paths,
        "shares": shares.running(machine),
        "udev_rules": [name for name in machine.glob("/etc/udev/rules.d/*") if MARK in machine.text(name)],
        "registry_data": registry_data(machine, data_folder),
        "notebook_work": machine.glob("/var/lib/gpuslice-notebooks/*/work"),
        "python": [name for name in (*_python_links(machine), PYTHON) if machine.exists(name)],
        "stand_ins": stand_ins(machine),
        "shims": shims(machine),
        "is_upgrading": machine.exists(upgrade_record.PATH),
        "has_stream": machine.exists(STREAM),
        **engines,
        **packages,
        **(_docker(module) if has_ours else {"containers": [], "docker_is_used": True}),
    }


def files(machine: Machine, bundle_folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {each.part: [] for each in footprint.ALL if each.part}
    for each in footprint.ALL:
        for pattern in each.to_remove:
            # This module's own code is among them, and goes when it ends.
            found[each.part] += [name for name in _find(machine, pattern) if not __file__.startswith(f"{name}/")]
    if machine.text(PERSISTENCED).startswith("# Written by gpuslice"):
        found["boot"].append(PERSISTENCED)
    front = machine.path(RUNTIME_SHIM)
    if front.is_symlink() and is_shim(os.readlink(front)):
        found["sharing"].insert(0, RUNTIME_SHIM)
    with contextlib.suppress(ValueError, LookupError):
        bundle_folder = json.loads(machine.text(BUNDLE_SETTINGS))["folder"]
    if machine.exists(f"{bundle_folder}/{bundle_store.MARK}"):
        names = ("current", "next", "bundles", "objects", bundle_store.MARK)
        found["bundle"][:0] = [path for name in names for path in _find(machine, f"{bundle_folder}/{name}")]
    return found


def registry_data(machine: Machine, named: str) -> str:
    """The folder of our registry's images. That of a registry which we only used is never named."""
    record = state_registry.record(machine)
    if record:
        return record["data_folder"] if record["data_folder"] and machine.exists(record["data_folder"]) else ""
    return named if machine.exists(f"{named}/{DATA_MARK}") else ""


def shims(machine: Machine) -> dict[str, str]:
    """The programs through which running containers are stopped and entered, each with the runc of its shim."""
    found = {}
    for process in machine.glob("/proc/[0-9]*"):
        if machine.text(f"{process}/comm").startswith("containerd-shim"):
            # A client that names no program, as ctr, gets runc.
            program = machine.text(f"{process}/cwd/runtime").strip() or "runc"
            # For a runtime with arguments, Docker writes a script.
            if "/runtimes/" in program and RUNTIME_SHIM in machine.text(program):
                program = RUNTIME_SHIM
            variables = dict(each.partition("=")[::2] for each in machine.text(f"{process}/environ").split("\0"))
            if program not in found:
                path = f"{variables.get('PATH', '')}:{machine.search_path}"
                found[program] = shutil.which("runc", path=path) or shutil.which("crun", path=path) or ""
    return found


def stand_ins(machine: Machine) -> dict[str, str]:
    """The links that an earlier uninstall left for those shims."""
    names = [RUNTIME_SHIM, *(f"{rancher.LINKS}/{name}" for name in rancher.PROGRAMS)]
    links = {name: os.readlink(machine.path(name)) for name in names if machine.path(name).is_symlink()}
    if RUNTIME_SHIM not in links or is_shim(links[RUNTIME_SHIM]):
        return {}
    return {name: target for name, target in links.items() if name == RUNTIME_SHIM or target == NVIDIA_RUNTIME}


def _engines(machine: Machine) -> dict[str, Any]:
    """`engines` are those with changes of ours to take back."""
    engines, handler_goes = [], False
    unit, embedded = read_unit("containerd.service"), rancher.find()
    state = state_engines.containerd(unit)
    binaries = (state["live"] or {}).get("binaries", {})
    program = state_engines.containerd_program(unit) or "containerd"
    # The dump has the imported files too.
    texts = [machine.text(state["path"]), machine.run(program, "-c", state["path"], "config", "dump").text]
    if _has_record(machine, state["path"]) or SHIM in "".join(texts) or any(map(is_shim, binaries.values())):
        engines.append("containerd")
        record = Record(state["path"])
        changes = [change for path in record.files for change in record.journal(path)]
        handler_goes = any(each["keys"][-2:] == ["runtimes", "nvidia"] and "former" not in each for each in changes)
    if embedded and (_has_record(machine, embedded.config) or machine.exists(embedded.drop_in)):
        engines.append("rancher")

    path = state_engines.docker(read_unit("docker.service"))["path"]
    texts.append(machine.text(path))
    if _has_record(machine, path) or SHIM in texts[-1]:
        engines.append("docker")
    if _has_record(machine, engine_trust.RECORD):
        engines.append("trust")
    is_ours = bool(engines) or machine.exists("/opt/gpuslice") or machine.exists(RUNTIME_SHIM)
    answers = is_ours and (embedded.unit.running if embedded else unit.running)
    return {
        "engines": engines,
        "handler_goes": handler_goes,
        "engines_name_toolkit": "nvidia-container-runtime" in "".join([*texts, *binaries.values()]),
        "containerd_images": _our_images(machine) if answers else [],
        "containerd_asking": _asking(machine) if answers else [],
    }


def _docker(module: Any) -> dict[str, Any]:
    engine = Docker(module)
    containers = [asdict(each) for each in engine.their_containers()]
    return {"containers": containers, "docker_is_used": engine.is_used()}


def _our_images(machine: Machine) -> list[str]:
    """CRI keeps an image under its tag, its digest and its id."""
    listing = machine.run(*state_engines.ctr()[0], "--namespace", "k8s.io", "images", "list").text
    rows = [row for row in map(str.split, listing.splitlines()) if row[2:]]
    digests = {row[2] for row in rows if OUR_IMAGE.search(row[0])}
    return [row[0] for row in rows if OUR_IMAGE.search(row[0]) or (row[2] in digests and row[0].startswith("sha256:"))]


def _asking(machine: Machine) -> list[str]:
    """The containers of ctr and nerdctl that ask for a share. Docker and the kubelet each have their own namespace."""
    ctr = [*state_engines.ctr()[0], "--namespace"]

    def listed(kind: str, namespace: str = "k8s.io") -> list[str]:
        done = machine.run(*ctr, namespace, kind, "list", "-q")
        if done.status not in (0, NOT_RUN):
            raise ValueError(f"{done.failure('ctr', kind, 'list')} Run again when containerd answers.")
        return done.text.split()

    found = []
    for namespace in sorted(set(listed("namespaces")) - {"k8s.io", "moby"}):
        for name in listed("containers", namespace):
            spec = json.loads(machine.run(*ctr, namespace, "containers", "info", "--spec", name).text or "{}")
            if asks_share(spec.get("process", {}).get("env", ())):
                found.append(f"{name} in containerd's namespace {namespace}")
    return found


def _packages(machine: Machine) -> dict[str, Any]:
    try:
        manager = manager_of(machine)
    except PackageError:  # on such a system we install nothing
        return {"packages": {}, "holds": []}
    packages = package_origin.ours(manager)
    return {"packages": packages, "holds": package_origin.our_holds(manager)}


def _python_links(machine: Machine) -> list[str]:
    links = [name for name in machine.glob("/usr/local/bin/python3*") if machine.path(name).is_symlink()]
    return [name for name in links if os.readlink(machine.path(name)).startswith(f"{PYTHON}/")]


def _has_record(machine: Machine, path: str) -> bool:
    return machine.exists(path + engine_record.SUFFIX)


def _find(machine: Machine, pattern: str) -> list[str]:
    """Also links that lead nowhere, which pathlib's glob finds only by a wildcard."""
    folder, _, name = pattern.rpartition("/")
    if "*" in name:
        return machine.glob(pattern)
    names = [f"{each}/{name}" for each in (machine.glob(folder) if "*" in folder else [folder])]
    return [each for each in names if os.path.lexists(machine.path(each))]
