"""The decisions of the role uninstall. Internal to this collection."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any, Callable, Mapping, Sequence

from ..module_utils._host.snapshot import Host
from ..plugin_utils._host.facts import Platform, platform
from ..plugin_utils._uninstall import plan as uninstall_plan


def plan(host: Host, found: uninstall_plan.Found, overrides: Platform, **options: Any) -> dict[str, Any]:
    return asdict(uninstall_plan.plan(host, found, platform(host, overrides), uninstall_plan.Options(**options)))


def site(
    leaving: Sequence[str], groups: Mapping[str, Sequence[str]], hostvars: Mapping[str, Any], asked: Sequence[Any]
) -> dict[str, Any]:
    """A host with no Python has neither a state nor a plan."""
    found = {host: hostvars[host].get("_uninstall_state", {}).get("found") for host in leaving}
    result = uninstall_plan.site(groups, found, asked)
    nodes = {}
    for host, state in found.items():
        variables = hostvars[host]
        if state:
            result["problems"] += [f"{host}: {problem}" for problem in variables["_uninstall_plan"]["problems"]]
        nodes[host] = {
            "gpuslice_host": {"hostname": variables["gpuslice_host"]["hostname"] if state else ""},
            **{name: variables.get(name) for name in ("ansible_host", "ansible_ssh_host", "device_plugin_node_name")},
            "handler_goes": bool(state and state["handler_goes"]),
        }
    return {**result, "hosts": nodes}


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {
            "uninstall_plan": plan,
            "uninstall_site": site,
            "uninstall_to_ask": uninstall_plan.to_ask,
            "uninstall_notes": uninstall_plan.notes,
        }
