"""Gathers, from the variables of several roles, what decides a host's package sources."""

from __future__ import annotations

from dataclasses import fields
from typing import Any, Callable, Mapping

from ...module_utils._host.snapshot import System
from .._engines import plan as plan_engines
from .._host.facts import kernel_package, platform
from .._inventory import inventory
from .repositories import Mirrors

NAMES = (
    *(f"package_source_{field.name}" for field in fields(Mirrors)),
    *("container_toolkit_version", "container_runtime_install_docker", "container_runtime_docker_packages"),
    *("gpuslice_bundle", "gpuslice_platform"),
    *("gpuslice_host", "group_names", "inventory_hostname"),
)


def mirrors(variables: Mapping[str, Any]) -> dict[str, str]:
    """An empty value means the default, except that the toolkit's mirror may go by keys that apt already trusts."""
    given = {field.name: variables.get(f"package_source_{field.name}") for field in fields(Mirrors)}
    found = {name: _text(value) or getattr(Mirrors, name) for name, value in given.items()}
    return {**found, "toolkit_key_url": ""} if given["toolkit_key_url"] == "" else found


def read(variables: Mapping[str, Any], registry_packages: Callable[[], list[str]]) -> dict[str, Any]:
    """The fields of plan_sources.Settings, except the driver's. Takes `groups` and the variables in NAMES."""
    host, groups = variables["gpuslice_host"], variables["groups"]
    gpu = "gpu" in variables["group_names"] or "gpu" not in groups
    registry = variables["inventory_hostname"] == inventory.registry_host(groups)
    needs_docker = (gpu or "kube_control_plane" in variables["group_names"]) and _needs_docker(variables, gpu)
    return {
        **mirrors(variables),
        "gpu": gpu,
        "registry": registry,
        "offline": bool(variables.get("gpuslice_bundle")),
        "toolkit_version": toolkit_version(variables),
        "needs_docker": needs_docker,
        "docker_packages": docker_packages(host, variables) if needs_docker else [],
        "registry_packages": registry_packages() if registry else [],
    }


def toolkit_version(variables: Mapping[str, Any]) -> str:
    return _text(variables.get("container_toolkit_version"))


def docker_packages(host: System, variables: Mapping[str, Any]) -> list[str]:
    named = variables.get("container_runtime_docker_packages")
    named = named.replace(",", " ").split() if isinstance(named, str) else named
    try:
        facts = platform(host, variables.get("gpuslice_platform"))
    except ValueError:  # a bad gpuslice_platform, which every plan reports
        return []
    for_kernel = [kernel_package(name, host["kernel"]) for name in facts["docker_kernel_packages"]]
    return list(named or [*facts["docker_packages"], *for_kernel])


def _needs_docker(variables: Mapping[str, Any], gpu: bool) -> bool:
    choice = _text(variables.get("container_runtime_install_docker")) or "auto"
    return plan_engines.needs_docker(variables["gpuslice_host"], choice, gpu)


def _text(value: Any) -> str:
    return "" if value is None else str(value).strip()
