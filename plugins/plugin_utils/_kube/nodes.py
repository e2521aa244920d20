"""Which nodes are the inventory's hosts, and whose device plugin each gets."""

from __future__ import annotations

import copy
import re
from collections import defaultdict
from typing import Any, Collection, Mapping, Sequence

from gpuslice.kube.names import NODE_LABEL, SLOTS, Json
from gpuslice.request import Refusal

from ...module_utils._kube.kubelet import NVIDIAS, OURS, PLUGINS, served_by
from .._common.words import listed
from .._inventory import inventory
from .objects import REQUIRED, has_ended, is_ready, meta, name_of, place_of

HOST_ANNOTATION = "gpuslice.io/inventory-host"
NVIDIA_LABEL = "gpuslice.io/nvidia-plugin"  # the node runs the copy of NVIDIA's plugin that we installed
SWITCH_LABEL = "nvidia.com/gpu.deploy.device-plugin"  # the GPU Operator's own switch for a node
SWITCH_RULE = {"key": SWITCH_LABEL, "operator": "NotIn", "values": ["false"]}
TOOLKIT_LABEL = "nvidia.com/gpu.deploy.container-toolkit"
CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
TOLERATED = (*CONTROL_PLANE, "nvidia.com/gpu", "CriticalAddonsOnly")
_NVIDIA_PLUGIN = re.compile("nvidia.*device-plugin|hami")


def speaker(groups: Mapping[str, Sequence[str]], chosen: Collection[str], active: Sequence[str]) -> str:
    """The host that runs the role: the first of the control plane, or any other if --limit has not `chosen` that."""
    first = next(iter(groups.get("kube_control_plane", ())), "")
    return first if not first or first in chosen else next(iter(active), "")


def plan(
    nodes: Sequence[Json],
    hosts: Sequence[str],
    hostvars: Mapping[str, Any],
    active: Collection[str],
    tolerations: Sequence[Json] = (),
) -> Json:
    """`hosts` have GPUs. Those that are not `active` failed or were left out, and their nodes stay as they are.

    So do the `strays`: nodes with our labels that are no host of the inventory.
    """
    variables, active = {host: hostvars[host] for host in hosts}, set(active)  # each look at hostvars is costly
    owners = _owners(nodes, variables)
    found: Json = {"nodes": [], "nvidia": [], "installs": [], "taken": [], "given": {}, "stops": [], "patches": []}
    found["own"] = {}  # the nodes of the active hosts, each with the DaemonSet that is to serve it
    found["strays"] = []
    tolerated = [*({"key": key, "operator": "Exists"} for key in TOLERATED), *tolerations]
    usable = 0
    for node in nodes:
        name, labels, owner = name_of(node), meta(node, "labels"), owners.get(name_of(node))
        wanted: dict[str, str | None] = {NODE_LABEL: None, NVIDIA_LABEL: None}
        if not owner or owner not in active:
            wanted = {key: labels.get(key) for key in wanted}
            found["nodes"] += [name] if wanted[NODE_LABEL] else []
            found["installs"] += [name] if wanted[NVIDIA_LABEL] else []
            found["nvidia"] += [name] if owner and _plugins(node, variables[owner])[0] == NVIDIAS else []
            found["strays"] += [name] if not owner and any(wanted.values()) else []
        else:
            now, after = _plugins(node, variables[owner])
            found["nodes" if after == OURS else "nvidia"].append(name)
            if after == OURS:
                wanted[NODE_LABEL] = "true"
                found["own"][name] = "device-plugin"
            elif now != NVIDIAS or NVIDIA_LABEL in labels:
                wanted[NVIDIA_LABEL] = "true"
                found["installs"].append(name)
                found["own"][name] = "nvidia-device-plugin"
            if after == OURS and (now == NVIDIAS or labels.get(SWITCH_LABEL) == "true"):
                found["taken"].append(name)
                found["stops"].append(_patch(name, owner, {NVIDIA_LABEL: None, SWITCH_LABEL: "false"}))
            elif (now, after) == (OURS, NVIDIAS):
                found["given"][name] = owner
                # Else a run that ends here leaves what looks like a node with the operator's own plugin.
                found["stops"].append(_patch(name, owner, {NODE_LABEL: None, NVIDIA_LABEL: "pending"}))
        differs = {key: labels.get(key) for key in wanted} != wanted or _annotated_host(node) != owner
        if differs and owner in active:
            found["patches"].append(_patch(name, owner, wanted))
        usable += bool(wanted[NODE_LABEL] or is_control_plane(node)) and _takes_our_pods(node, tolerated)
    engines = {
        ((node.get("status") or {}).get("nodeInfo") or {}).get("containerRuntimeVersion", "")
        for node in nodes
        if name_of(node) in owners
    }
    return {
        **found,
        "owners": owners,
        "outside": [host for host in hosts if host not in owners.values()],
        "eligible": [*CONTROL_PLANE, NODE_LABEL],
        "tolerations": tolerated,
        "replicas": 2 if usable > 1 else 1,
        # Where Docker runs the pods, the kubelet refuses any other handler.
        "handler": "docker" if all(engine.startswith("docker:") for engine in engines) else "nvidia",
    }


def toolkit_plan(
    nodes: Sequence[Json], hosts: Sequence[str], hostvars: Mapping[str, Any], active: Sequence[str]
) -> Json:
    """The GPU Operator's `nodes` that get our plugin in this run, and the `patches` that switch its toolkit off."""
    planned = plan(nodes, hosts, hostvars, active)
    own, owners = planned["own"], planned["owners"]
    switches = {name_of(node): meta(node, "labels").get(TOOLKIT_LABEL) for node in nodes}
    ours = [name for name, part in own.items() if part == "device-plugin" and switches[name]]
    patches = [_patch(name, owners[name], {TOOLKIT_LABEL: "false"}) for name in ours if switches[name] != "false"]
    return {"nodes": ours, "patches": patches}


def unserved(pods: Sequence[Json], own: Mapping[str, str]) -> list[str]:
    """Those of a plan's `own` nodes whose plugin is not ready."""
    ready = {
        (pod["spec"].get("nodeName"), meta(pod, "labels").get("app.kubernetes.io/component"))
        for pod in pods
        if is_ready(pod)
    }
    return [name for name, part in own.items() if (name, part) not in ready]


def leaving_pods(pods: Sequence[Json], planned: Json) -> list[Json]:
    """The plugins that must end first: a kubelet withdraws a resource when any plugin that registered it hangs up."""
    leaving = []
    for pod in pods:
        spec = pod["spec"]
        if has_ended(pod):
            continue
        mounts = [(volume.get("hostPath") or {}).get("path", "") for volume in spec.get("volumes") or ()]
        names = " ".join([name_of(pod), *(container["image"] for container in spec["containers"])])
        is_ours = spec.get("serviceAccountName") == "gpuslice-device-plugin"
        is_nvidias = _NVIDIA_PLUGIN.search(names) and any(
            path.rstrip("/").endswith(PLUGINS.rpartition("/")[2]) for path in mounts
        )
        if spec.get("nodeName") in (planned["given"] if is_ours else planned["taken"] if is_nvidias else ()):
            leaving.append(pod)
    return leaving


def switch_patches(pods: Sequence[Json], daemon_sets: Sequence[Json]) -> list[Json]:
    """Make the DaemonSets of `pods` keep off nodes whose switch is off."""
    by_uid = {each["metadata"]["uid"]: each for each in daemon_sets}
    patches = {}
    for pod in pods:
        uid = next((ref["uid"] for ref in pod["metadata"].get("ownerReferences") or () if ref["uid"] in by_uid), None)
        if uid is None:
            raise Refusal(
                f"The device plugin {place_of(pod)} on {pod['spec']['nodeName']} is no "
                "DaemonSet's. Remove it, and run again."
            )
        spec = by_uid[uid]["spec"]["template"]["spec"]
        if {SWITCH_LABEL, NVIDIA_LABEL, NODE_LABEL} & set(spec.get("nodeSelector") or ()):
            continue
        old = (((spec.get("affinity") or {}).get("nodeAffinity") or {}).get(REQUIRED) or {}).get("nodeSelectorTerms")
        terms = copy.deepcopy(old or [{}])
        for term in terms:
            if SWITCH_RULE not in term.setdefault("matchExpressions", []):
                term["matchExpressions"].append(SWITCH_RULE)
        if terms != old:
            affinity = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}
            patches[uid] = {
                "apiVersion": "apps/v1",
                "kind": "DaemonSet",
                "metadata": {field: by_uid[uid]["metadata"][field] for field in ("name", "namespace")},
                "spec": {"template": {"spec": {"affinity": affinity}}},
            }
    return list(patches.values())


def _owners(nodes: Sequence[Json], hosts: Mapping[str, Any]) -> dict[str, str]:
    owners: dict[str, str] = {}
    directory = Directory(nodes)
    for host, variables in hosts.items():
        name = directory.find(host, variables)
        if name is not None and owners.setdefault(name, host) != host:
            raise Refusal(
                f"{owners[name]} and {host} both seem to be node {name}. Set device_plugin_node_name on each."
            )
    if not owners:
        raise Refusal(
            f"No host of the group gpu ({listed(hosts)}) is a node of the cluster ({listed(map(name_of, nodes))}). "
            "Join them to it, or set device_plugin_node_name on each."
        )
    return owners


def _plugins(node: Json, variables: Mapping[str, Any]) -> tuple[str | None, str]:
    """Whose plugin the node has now, and whose it gets."""
    labels, kubelet = meta(node, "labels"), (variables.get("gpuslice_host") or {}).get("kubelet")
    advertises = ((node.get("status") or {}).get("capacity") or {}).get(SLOTS, "0") != "0"
    shown = OURS if NODE_LABEL in labels else NVIDIAS if NVIDIA_LABEL in labels or advertises else None
    now = kubelet["plugin"] or shown if kubelet else shown
    return now, served_by(now, variables.get("gpuslice_device_plugin", "auto"))


def is_control_plane(node: Mapping[str, Any] | None) -> bool:
    return bool(node and set(CONTROL_PLANE) & set(node["metadata"].get("labels") or ()))


def _takes_our_pods(node: Json, tolerations: Sequence[Json]) -> bool:
    """A cordon, and a node that is not ready, show as taints too."""
    taints = (node.get("spec") or {}).get("taints") or ()
    hard = [taint for taint in taints if taint["effect"] != "PreferNoSchedule"]
    return all(any(_tolerates(each, taint) for each in tolerations) for taint in hard)


def _tolerates(toleration: Json, taint: Json) -> bool:
    is_about = all(toleration.get(field) in (None, "", taint[field]) for field in ("key", "effect"))
    return is_about and (
        toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", "")
    )


def _patch(name: str, host: str | None, labels: Mapping[str, str | None]) -> Json:
    """Each one marks the node, so that an uninstall finds it wherever the run has ended."""
    metadata = {"name": name, "labels": labels, "annotations": {HOST_ANNOTATION: host}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata}


def _annotated_host(node: Json) -> str | None:
    return meta(node, "annotations").get(HOST_ANNOTATION)


class Directory:
    """The nodes' names by all that may stand for them, so that no host searches through every node."""

    def __init__(self, nodes: Sequence[Json]) -> None:
        self._names = {name_of(node) for node in nodes}
        self._by_host: dict[str | None, set[str]] = defaultdict(set)
        self._by_address: dict[str, set[str]] = defaultdict(set)
        self._by_stem: dict[str, set[str]] = defaultdict(set)
        for node in nodes:
            name, addresses = name_of(node), (node.get("status") or {}).get("addresses") or ()
            self._by_host[_annotated_host(node)].add(name)
            for address in (name, *(each["address"].lower() for each in addresses)):
                self._by_address[address].add(name)
            for stem in _stems(name):
                self._by_stem[stem].add(name)

    def find(self, host: str, variables: Mapping[str, Any]) -> str | None:
        if chosen := variables.get("device_plugin_node_name"):
            if chosen not in self._names:
                raise Refusal(
                    f"device_plugin_node_name of {host} is {chosen}, which is no node. See `kubectl get nodes`."
                )
            return str(chosen)
        # The machine's own name beats the inventory's, which may be another machine's in the cluster.
        known = [(variables.get("gpuslice_host") or {}).get("hostname"), inventory.address(host, variables), host]
        # Under --limit a host has no facts, so the last run's finding comes before all of them.
        guesses = [self._by_host[host]]
        for clue in (str(clue).lower() for clue in known if clue):
            guesses += [self._by_address[clue], self._by_stem[clue] | (_stems(clue) & self._names)]
        return next((min(matches) for matches in guesses if len(matches) == 1), None)


def _stems(name: str) -> set[str]:
    """The name without its domain, wherever that may begin."""
    return {name[:at] for at, character in enumerate(name) if character == "."}
