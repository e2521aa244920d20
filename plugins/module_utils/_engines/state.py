"""The host's container engines. It holds no file's text, because those may hold passwords."""

from __future__ import annotations

import contextlib
import os
import re
from typing import Any

from .._host.footprint import ENGINE_GUARD
from .._host.machine import Machine
from .._host.snapshot import Containerd, Docker, Engines
from . import api, containerd_files, devices, docker_config, docker_values, rancher, record, trust
from .service import EngineError, Unit, changed_since_start, flags, read_text, read_unit, which

NVIDIA_HOOK = "nvidia-container-runtime-hook"
CERTS_FOLDER = "/etc/containerd/certs.d"
CONTAINERD_SOCKET = "/run/containerd/containerd.sock"


def read() -> Engines:
    docker_unit, containerd_unit = read_unit("docker.service"), read_unit("containerd.service")
    has_docker = docker_unit.exists or bool(which("dockerd"))
    has_containerd = containerd_unit.exists or bool(which("containerd"))
    embedded = rancher.find()
    return {
        "rancher": embedded.name if embedded else None,
        "docker": docker(docker_unit) if has_docker else None,
        "containerd": containerd(containerd_unit, has_docker) if has_containerd else None,
        "others": others(Machine()),
        "unlisted_cards": devices.unlisted(Machine()),
        "trust": trust.state(has_docker, embedded is not None),
    }


def others(machine: Machine) -> list[str]:
    """Engines without a docker.service or containerd.service."""
    snaps = [
        f"the snap {name}" for name in ("docker", "microk8s", "k8s") if machine.exists(f"/var/snap/{name}/current")
    ]
    return [*(name for name in ("crio", "k3s", "rke2", "k0s") if machine.which(name)), *snaps]


def docker(unit: Unit) -> Docker:
    given = flags(unit.arguments)
    path = given.get("--config-file", ["/etc/docker/daemon.json"])[-1]
    try:
        in_file = docker_config.parse(read_text(path), path)
        docker_values.check(in_file, "", path)
    except EngineError:
        in_file = {}  # docker_daemon_config reports it
    hosts = [*given.get("-H", ()), *given.get("--host", ()), *(in_file.get("hosts") or ())]
    sockets = [host[len("unix://") :] for host in hosts if host.startswith("unix:///")]
    socket = sockets[0] if sockets else "/run/docker.sock"
    # Asking a stopped dockerd would start it, through docker.socket.
    info = (api.docker_info(socket) if unit.running else None) or {}
    hook = which(NVIDIA_HOOK)
    return {
        "running": unit.running,
        "version": info.get("ServerVersion"),
        "socket": socket,
        "path": path,
        "in_file": {
            **{key: in_file[key] for key in ("default-runtime", "insecure-registries") if key in in_file},
            "runtimes": {
                name: {"path": (it or {}).get("path")} for name, it in (in_file.get("runtimes") or {}).items()
            },
        },
        "guarded": ENGINE_GUARD in unit.before_start,
        "flagged": [key for key in docker_config.LIVE_KEYS if docker_config.flag_for(key, given)],
        "live": docker_config.live_settings(info) if info else None,
        "containers": info.get("ContainersRunning", 0) + info.get("ContainersPaused", 0),
        "swarm": (info.get("Swarm") or {}).get("LocalNodeState", "inactive") != "inactive",
        "settled": record.settled(path, [path]),
        "has_hook": hook is not None,
        # dockerd looks for the hook once, at its start, and has no way to tell whether it found it.
        "knows_gpus": bool(hook and unit.running and not changed_since_start(hook, unit)),
    }


def containerd_program(unit: Unit) -> str | None:
    return next((which(word) for word in unit.arguments if os.path.basename(word) == "containerd"), None)


def _containerd_places(unit: Unit) -> tuple[list[str], str, dict[str, Any]]:
    """Its files, its socket, and what containerd_runtime has noted of it."""
    given = flags(unit.arguments)
    files, noted = (given.get("--config") or given.get("-c") or ["/etc/containerd/config.toml"])[-1:], {}
    with contextlib.suppress(EngineError):  # containerd_runtime reports it
        stored = record.Record(files[0])
        noted = stored.data
        files = containerd_files.in_order(files[0], noted.get("imports", ()))
        noted["is_current"] = noted.get("imports_of") == stored.state(files)
    socket = (given.get("--address") or given.get("-a") or [listening_socket(Machine(), unit.pid)])[-1]
    return files, socket or noted.get("socket", CONTAINERD_SOCKET), noted


def containerd(unit: Unit, has_docker: bool = False) -> Containerd:
    files, socket, noted = _containerd_places(unit)
    live = live_cri(socket) if unit.running else None
    has_kubelet = bool(which("kubelet")) or os.path.exists("/var/lib/kubelet/pods")
    return {
        "running": unit.running,
        "socket": socket,
        "path": files[0],
        # Debian's containerd serves CRI even where only Docker uses it.
        "cri_in_use": (has_kubelet or not has_docker) if live else (has_kubelet and unit.enabled and not unit.running),
        "changed_since_start": any(changed_since_start(file, unit) for file in files),
        "imports_known": noted.get("is_current", False),
        "guarded": ENGINE_GUARD in unit.before_start,
        "settled": record.settled(files[0], files),
        "certs_folder": noted.get("certs_folder") or CERTS_FOLDER,
        "live": live,
    }


def live_cri(socket: str) -> dict[str, Any] | None:
    config = api.cri_config(socket)
    return _cri_settings(config) if config else None


def listening_socket(machine: Machine, pid: str) -> str:
    """Where the containerd with this id serves gRPC, whichever of its files says so."""
    # The unit may start it through a script.
    is_script = not machine.text(f"/proc/{pid}/comm").startswith("containerd")
    children = machine.text(f"/proc/{pid}/task/{pid}/children").split() if is_script else []
    own = {file for each in (pid, *children) for file in machine.open_files(each)}
    listed = re.findall(r"(?m)^\S+ \S+ \S+ 00010000 \S+ \S+ +(\d+) (/.*)$", machine.text(f"/proc/{pid}/net/unix"))
    paths = [path for inode, path in listed if f"socket:[{inode}]" in own]
    # It may also listen for shims, for NRI's plugins and for a debugger. The first is as a rule named after this one.
    serving = [path for path in paths if not re.search(r"ttrpc|nri|debug", os.path.basename(path))]
    return str(min(serving, key=lambda path: (f"{path}.ttrpc" not in paths, path != CONTAINERD_SOCKET), default=""))


def ctr() -> tuple[list[str], str]:
    """The command for the containerd that runs the host's pods, and the folder of its hosts.toml files."""
    _, socket, noted = _containerd_places(read_unit("containerd.service"))
    return rancher.ctr() or (["ctr", "--address", socket], noted.get("certs_folder") or CERTS_FOLDER)


def _cri_settings(config: dict[str, Any]) -> dict[str, Any]:
    runtimes = config["containerd"].get("runtimes") or {}
    # containerd 2 ignores an option's case, and the last spelling in sorted order wins.
    options = {
        name: {key.lower(): value for key, value in sorted((runtime.get("options") or {}).items())}
        for name, runtime in runtimes.items()
    }
    default = config["containerd"].get("defaultRuntimeName")
    return {
        "default": default,
        "binaries": {name: option.get("binaryname", "") for name, option in options.items()},
        "systemd_cgroup": any(options.get(name, {}).get("systemdcgroup") for name in (default, "runc")),
        "certs_folder": (config.get("registry", {}).get("configPath") or "").split(":")[0],
        "shows_registries": "registry" in config,  # containerd 2 does not
    }
