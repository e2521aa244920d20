"""What follows from the inventory alone."""

from __future__ import annotations

import difflib
import ipaddress
import re
from typing import Any, Mapping, Sequence

GROUPS = ("gpu", "registry", "kube_control_plane")
# Without separators. kube-master is kubespray's former name.
_SPELLINGS = {
    **dict.fromkeys(("gpu", "gpus"), "gpu"),
    **dict.fromkeys(("kubecontrolplane", "kubemaster"), "kube_control_plane"),
}
_LOSSES = {
    "gpu": "its hosts would be left out",
    "registry": "another host would serve the registry",
    "kube_control_plane": "Kubernetes would be left out",
}
HOST_FORM = "a host's name or address, without http:// or a port"
PORT_FORM = "a number from 1 to 65535"


def site_hosts(groups: Mapping[str, Sequence[str]]) -> list[str]:
    """The hosts of our groups. With none, the controller stands in, so that preflight can say what is wrong."""
    return list(dict.fromkeys(host for group in GROUPS for host in groups.get(group, []))) or ["localhost"]


def group_problems(groups: Mapping[str, Sequence[str]]) -> list[str]:
    problems = []
    spellings = {name.lower().replace("-", "_"): name for name in groups if groups[name]}
    if not groups.get("gpu"):
        alike = [spellings[name] for name in difflib.get_close_matches("gpu", spellings, n=1, cutoff=0.5)]
        problems.append(
            f"The inventory's group gpu {'is empty' if 'gpu' in groups else 'is missing'}. "
            + (f"Rename the group {alike[0]}, or make it a child of gpu. Otherwise list" if alike else "List")
            + " the hosts with GPUs in it, as inventories/single-host.yml does, and name the inventory with -i. "
            + "If they are listed, Ansible could not read the file, and has warned of that above: save it as UTF-8 "
            + "without a byte order mark, and end a YAML file's name in .yml."
        )
    problems += [problem for name in groups if (problem := _misspelling(name, groups))]
    registries = groups.get("registry", [])
    if len(registries) > 1:
        problems.append(f"The group registry has {len(registries)} hosts ({', '.join(registries)}). Keep one of them.")
    return problems


def _misspelling(name: str, groups: Mapping[str, Sequence[str]]) -> str:
    """A group whose name is nearly one of ours, and whose hosts would be left out for that."""
    if name in GROUPS or not groups.get("gpu"):
        return ""
    plain = re.sub(r"[-_. ]", "", name.lower())
    # To have a group with a name that is only similar, an inventory can define ours too, with no hosts.
    absent = {ours.replace("_", ""): ours for ours in GROUPS[1:] if ours not in groups}
    similar = [absent[each] for each in difflib.get_close_matches(plain, absent, n=1, cutoff=0.85)]
    meant = _SPELLINGS.get(plain) or next(iter(similar), "")
    if not (meant and groups[name]) or set(groups[name]) & set(groups.get(meant, ())):
        return ""
    other = f" If it is for something else, add the group {meant} with no hosts." if plain not in _SPELLINGS else ""
    return (
        f"The group {name} is not ours, so {_LOSSES[meant]}. Rename it to {meant}, or make it a child of that group."
        + other
    )


def address(name: str, variables: Mapping[str, Any]) -> str:
    """What Ansible connects to for the host `name`. For SSH the older variable goes before the newer."""
    return str(variables.get("ansible_ssh_host") or variables.get("ansible_host") or name)


def registry_host(groups: Mapping[str, Sequence[str]]) -> str:
    """The host that serves images, or "" for an inventory with none of our groups."""
    for group in ("registry", "kube_control_plane", "gpu"):
        if groups.get(group):
            return groups[group][0]
    return ""


def is_host(address: str) -> bool:
    try:
        ipaddress.IPv6Address(address)
    except ValueError:
        return re.fullmatch(r"\w[\w.-]*", address, re.ASCII) is not None
    return True


def is_port(port: object) -> bool:
    return str(port).isdecimal() and 0 < int(str(port)) < 65536
