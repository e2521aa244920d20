"""What a host's engines need, told from its snapshot, so that one which is right costs no remote call."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from typing import Any, Mapping, Optional

from ...module_utils._engines import changes, containerd_apply, docker_config, record
from ...module_utils._engines import registry as engine_registry
from ...module_utils._host.footprint import RUNTIME_SHIM
from ...module_utils._host.snapshot import Containerd, Docker, Host
from ...module_utils._kube.kubelet import NVIDIAS, served_by
from . import toolkit

UNFINISHED = "/etc/gpuslice/docker-to-enable"  # Docker's rpms leave it off, and a run may end before it is turned on

Option = Optional[Mapping[str, Any]]  # the modules' option `registry`


@dataclass
class Plan:
    problems: list[str] = field(default_factory=list)
    binary: str | None = None  # that containers start through; None leaves the runtimes as they are
    docker_settings: dict[str, Any] = field(default_factory=dict)
    # What is left to do.
    install_docker: bool = False
    trust: bool = False
    docker: bool = False
    containerd: bool = False
    rancher: bool = False
    guard_to_write: list[Mapping[str, str]] = field(default_factory=list)
    guard_to_remove: list[str] = field(default_factory=list)
    has_work: bool = True


def plan(
    host: Host,
    has_gpus: bool,
    device_plugin: str,
    install_docker: str,
    registry: Option,
    guard: Mapping[str, Mapping[str, str]],
) -> Plan:
    """`guard` has the path and content of the guard's `script`, and of the drop-ins for `docker` and `containerd`."""
    if has_gpus and (problems := engine_problems(host, install_docker, device_plugin)):
        return Plan(problems)
    engines, result = host["engines"], Plan()
    if has_gpus and served_by(host["kubelet"]["plugin"], device_plugin) != NVIDIAS:
        result.binary = RUNTIME_SHIM
    elif has_gpus and device_plugin == NVIDIAS:  # a node that was only found with that plugin keeps its runtimes
        result.binary = changes.NVIDIA_RUNTIME
    docker, containerd = engines["docker"], engines["containerd"]
    containerd = containerd if containerd and containerd["cri_in_use"] and not engines["rancher"] else None

    result.install_docker = needs_docker(host, install_docker, bool(result.binary))
    result.trust = engines["trust"] is not None and not serves(engines["trust"], registry)
    result.docker_settings = _docker_settings(docker, result.binary) if result.binary else {}
    result.docker = not docker_is_set(docker, result.docker_settings, registry) if docker else result.install_docker
    result.containerd = containerd is not None and not _containerd_is_set(containerd, result.binary, registry)
    result.rancher = bool(engines["rancher"])

    guarded = {name: engine for name, engine in (("docker", docker), ("containerd", containerd)) if engine}
    files = [guard[name] for name in ("script", *guarded)] if guarded else []
    if result.binary != RUNTIME_SHIM:
        result.guard_to_remove = [file["path"] for file in guard.values() if file["path"] in host["files"]]
    elif not all(engine["guarded"] for engine in guarded.values()) or any(
        host["files"].get(file["path"]) != hashlib.sha256(file["content"].encode()).hexdigest() for file in files
    ):
        result.guard_to_write = files
    steps = (result.install_docker, result.trust, result.docker, result.containerd, result.rancher)
    result.has_work = any((*steps, result.guard_to_write, result.guard_to_remove, engines["unlisted_cards"]))
    return result


def registry_option(access: Mapping[str, Any], password: str) -> Option:
    """None leaves the engines' trust as it is."""
    if not access["known"]:
        return None
    return {**{key: access.get(key) or "" for key in engine_registry.OPTION["options"]}, "password": password}


def without_login(option: Option) -> Option:
    return {**option, "username": "", "password": ""} if option else None


def serves(engine: Mapping[str, Any], option: Option) -> bool:
    """Whether the engine's files were last set for this very registry, and have not changed since."""
    registry, mark = engine_registry.read(option), engine["settled"]
    return not registry or bool(mark and mark["digest"] == record.fingerprint(registry, mark["salt"]))


def _docker_settings(docker: Docker | None, binary: str) -> dict[str, Any]:
    found = docker["in_file"]["runtimes"] if docker else {}
    rivals = [name for name, runtime in found.items() if changes.is_rival(runtime["path"], binary)]
    # dockerd does not start with the key beside a flag, and a flag that says nvidia leads to the shim too.
    default = "nvidia" if docker and "default-runtime" in docker["flagged"] else changes.default_name(binary)
    return {"default-runtime": default, "runtimes": {name: {"path": binary} for name in (default, "nvidia", *rivals)}}


def docker_is_set(docker: Docker, settings: dict[str, Any], registry: Option) -> bool:
    if not docker["live"] or ("runtimes" in settings and not docker["knows_gpus"]):
        return False
    if registry and registry["scheme"] == "http":
        settings = {**settings, "insecure-registries": [registry["address"]]}
    if docker_config.unmet(settings, docker["live"]):
        return False
    # A key that is not in the file may be a flag.
    in_file = {key: value for key, value in settings.items() if key not in docker["flagged"]}
    return not docker_config.unmet(in_file, docker["in_file"]) and serves(docker, without_login(registry))


def _containerd_is_set(containerd: Containerd, binary: str | None, registry: Option) -> bool:
    is_stale = containerd["changed_since_start"] or containerd_apply.unmet(binary, containerd["live"])
    is_known = containerd["imports_known"] or not (binary or registry)
    return is_known and not is_stale and serves(containerd, registry)


def needs_docker(host: Host, choice: str, gpu: bool) -> bool:
    """`choice` is container_runtime_install_docker."""
    engines = host["engines"]
    if UNFINISHED in host.get("files", ()):
        return True
    if choice == "auto":
        return gpu and not any(engines.get(name) for name in ("docker", "containerd", "rancher", "others"))
    # A second dockerd would take the first one's socket and bridge.
    return choice == "always" and not engines.get("docker") and "the snap docker" not in engines.get("others", ())


def engine_problems(host: Host, choice: str, device_plugin: str) -> list[str]:
    """For a GPU host."""
    engines = host["engines"]
    is_nvidias = served_by(host["kubelet"]["plugin"], device_plugin) == NVIDIAS
    if not is_nvidias and (problems := toolkit.settings_problems(host)):
        return problems
    keeps_runtimes = device_plugin == "auto" and is_nvidias
    has_ours = any(engines.get(name) for name in ("docker", "containerd", "rancher"))
    if keeps_runtimes or has_ours or not engines.get("others") or needs_docker(host, choice, gpu=True):
        return []
    return [
        f"This host has {' and '.join(engines['others'])}, whose runtime gpuslice can't set, so its containers would "
        "start without caps. Use containerd, Docker, k3s or RKE2 from their packages or installers, or take the host "
        "out of the group gpu."
    ]
