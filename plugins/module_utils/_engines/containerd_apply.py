"""The host's half of containerd_runtime: hand over config.toml, and put the edited text in force."""

from __future__ import annotations

import os
import re
from typing import Any, Mapping

from .._host.snapshot import Containerd
from . import containerd_files, containerd_hosts, lock, service
from . import state as state_engines
from .changes import default_name, is_rival, is_shim
from .record import Record
from .registry import Registry
from .secrets import OUR_AUTH
from .service import EngineError, Unit

KUBELET_CONFIG = "/var/lib/kubelet/config.yaml"
_KIND = "config.toml"
_WHY_NOT = "It may read another file, or have CRI in disabled_plugins."


@lock.held()
def read(module: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """The files in the order in which containerd reads them, and then those that it no longer does."""
    unit, state, path = _find(module, options)
    record, loaded = Record(path), containerd_files.in_order(path, options["imports"])
    absent = options["state"] == "absent"
    files: list[dict[str, Any]] = []
    for name in dict.fromkeys([*loaded, *record.paths(_KIND)]):
        if name in loaded[1:] and not os.path.exists(name):
            raise EngineError(f"{path} imports {name}, which does not exist, so containerd would not start again.")
        journal = [] if absent and record.is_as_written(name) else record.journal(name)
        files.append({"path": name, "text": _text(record, name, absent), "journal": journal, "loaded": name in loaded})
    systemd_cgroup = bool(state["live"] and state["live"]["systemd_cgroup"])
    if not files[0]["text"].strip() and unit.exists:
        kubelet = service.read_text(KUBELET_CONFIG) or ""
        systemd_cgroup |= bool(re.search(r"""^\W*cgroupDriver\W+systemd""", kubelet, re.MULTILINE))
    return {"path": path, "files": files, "systemd_cgroup": systemd_cgroup, "release": _release(unit, state)}


@lock.held()
def write(
    module: Any, options: Mapping[str, Any], registry: Registry | None, edit: Mapping[str, Any]
) -> dict[str, Any]:
    unit, state, path = _find(module, options)
    record, absent = Record(path), options["state"] == "absent"
    _edit_files(record, edit, registry, absent)
    configs = [file["path"] for file in edit["files"]]
    if absent:
        containerd_hosts.take_back(record)
        record.forget()
    elif registry:
        containerd_hosts.serve(record, registry, edit["certs_folder"], edit["ca_file"])
        record.data["certs_folder"] = edit["certs_folder"]

    def missing(live: Mapping[str, Any] | None) -> list[str]:
        if absent:
            ours = [name for name, binary in (live or {}).get("binaries", {}).items() if is_shim(binary)]
            return ["CRI"] if state["live"] and not live else [f"{name} without our runtime" for name in ours]
        lacking, folder = unmet(options["binary"], live), edit["certs_folder"]
        # A hosts.toml is read at each pull, so it is enough that containerd looks in its folder.
        if registry and folder and live and live["shows_registries"] and live["certs_folder"] != folder:
            lacking.append(folder)
        return lacking

    def ask() -> list[str]:
        return missing(state_engines.containerd(service.read_unit(unit.name))["live"])

    at_start = [*configs, *([edit["ca_file"]] if edit["ca_is_read_at_start"] else [])]
    edited = any(before.text != after.text for name, (before, after) in record.changes.items() if name in at_start)
    unread = record.data.get("unread") and any(service.changed_since_start(name, unit) for name in configs)
    restart = bool(edited or unread or missing(state["live"])) if unit.running else unit.enabled and not absent
    if restart and not unit.running and options["restart"] == "never":
        module.warn("containerd is stopped, and restart is `never`. It reads the settings when you start it.")
        restart = False
    if restart and unit.running:
        _refuse_unsafe_restart(unit, options["restart"])
    if not module.check_mode:
        if unit.exists and options["binary"] and not absent:
            service.require_program(options["binary"])
        if restart:
            record.data["unread"] = True
        record.commit(module)
        if restart:
            service.restart_cri(unit, ask, record.roll_back, _WHY_NOT)
        loaded = containerd_files.in_order(path, options["imports"])
        if not absent:  # for the snapshot, which can't read TOML
            record.data.update(imports=options["imports"], imports_of=record.state(loaded), socket=state["socket"])
        record.settle(module, registry, loaded)
    return {**record.result(module), "changed": bool(record.changes or restart)}


def unmet(binary: str | None, live: Mapping[str, Any] | None) -> list[str]:
    """What `live` shows not to be in force."""
    if live is None or not binary:
        return [] if live else ["CRI"]
    default, programs = default_name(binary), live["binaries"]
    names = {"nvidia", default, *(name for name, program in programs.items() if is_rival(program, binary))}
    missing = [f"{binary} as the runtime {name}" for name in sorted(names) if programs.get(name) != binary]
    return missing + ([] if live["default"] == default else [f"the default runtime {default}"])


def _find(module: Any, options: Mapping[str, Any]) -> tuple[Unit, Containerd, str]:
    name = "containerd.service"
    unit = Unit(name) if options["only_file"] else service.read_unit(name)
    if not (unit.exists or options["only_file"] or module.check_mode or options["state"] == "absent"):
        raise EngineError(f"systemd has no {name} to apply the settings to. Install containerd.")
    state = state_engines.containerd(unit)
    return unit, state, options["only_file"] or state["path"]


def _release(unit: Unit, state: Containerd) -> list[int]:
    """Of the program that the next start runs, which may be newer than the one that runs now. 0.0 if unknown."""
    program = state_engines.containerd_program(unit)
    version = re.search(r"\sv?(\d+)\.(\d+)", service.MACHINE.run(program, "--version").text) if program else None
    if version:
        return [int(version[1]), int(version[2])]
    return [0, 0] if not state["live"] else [1, 6] if state["live"]["shows_registries"] else [2, 0]


def _text(record: Record, path: str, absent: bool) -> str:
    text = (record.restored(path) if absent else service.read_text(path)) or ""
    return text.replace(record.data["auth"], OUR_AUTH) if record.data.get("auth") else text


def _edit_files(record: Record, edit: Mapping[str, Any], registry: Registry | None, absent: bool) -> None:
    auth, holds_auth = registry.auth if registry else record.data.get("auth", ""), False
    for file in edit["files"]:
        path = file["path"]
        if _text(record, path, absent) != file["before"]:
            raise EngineError(f"{path} was changed by something else while it was being edited. Run again.")
        text, secret = file["after"].replace(OUR_AUTH, auth), OUR_AUTH in file["after"]
        holds_auth |= secret
        if absent:
            record.take_back(path, text if os.path.exists(path) else None)
        elif text or os.path.exists(path):
            record.put(path, text, _KIND, file["journal"], secret=secret)
    record.data["auth"] = auth if holds_auth else ""


def _refuse_unsafe_restart(unit: Unit, restart: str) -> None:
    cause = None
    if restart == "never":
        cause = "restart is `never`"
    elif unit.kills_children:
        cause = "its unit lacks KillMode=process, so running containers would be killed"
    elif "docker.service" in unit.dependents:
        docker = state_engines.docker(service.read_unit("docker.service"))
        if docker["containers"] and not (docker["live"] or {}).get("live-restore"):
            cause = "Docker restarts with it, and without live-restore would stop its containers"
    if cause and restart != "always":
        raise EngineError(
            f"containerd needs a restart for the new settings, but {cause}. config.toml was not changed. "
            "Fix that, or drain the host and set container_runtime_restart: always."
        )
