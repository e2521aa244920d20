"""The node of a notebook's pod."""

from __future__ import annotations

from dataclasses import replace
from typing import Sequence

from gpuslice.kube import dialects, pods
from gpuslice.kube.names import SLOTS
from gpuslice.kube.placement.cluster import Cluster, read_node
from gpuslice.request import Refusal

from .._kube.nodes import HOST_ANNOTATION
from .settings import Json


def place(wanted: Json, found: Json, hosts: Sequence[str], storage_class: str, named: str = "") -> dict[str, str]:
    """The node that the pod is tied to, and its host. No run moves a pod away from its work unless it is told to.

    `found` has the notebook's `deployment` and `pods`, and our `nodes`. `named` is the host that it must be on.
    """
    spec = found["deployment"]["spec"]["template"]["spec"] if found["deployment"] else {}
    host_of = {
        node["metadata"]["name"]: node["metadata"].get("annotations", {}).get(HOST_ANNOTATION)
        for node in found["nodes"]
    }
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    before = required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0] if required else ""
    on_volume = any("persistentVolumeClaim" in volume for volume in spec.get("volumes", []))
    try:
        if spec and on_volume != bool(storage_class):
            raise Refusal(
                f"This notebook's work is in {'a volume' if on_volume else 'a folder of its node'}. Give "
                "notebook_storage_class as before, or run with notebook_state=absent first and copy the work."
            )
        if named:
            names = [name for name, host in host_of.items() if host == named]
        elif before and not storage_class:
            names = [name for name, host in host_of.items() if name == before and host in hosts]
        else:
            usable = [node["metadata"]["name"] for node in found["nodes"] if _takes_notebooks(node)]
            names = [name for name in usable if storage_class or host_of[name] in hosts]
        if not names:
            what = (
                f"{named or before} is not a node of the inventory that gives" if named or before else "No node gives"
            )
            raise Refusal(f"{what} shares. Run site.yml, name a host in notebook_host, or set notebook_engine=docker.")
        is_free = bool(storage_class and not named)
        # What runs as it is needs no room, and a pod that is tied to no node can wait for some.
        is_same = spec and _size(spec["containers"][0]["resources"]["limits"]) == _size(wanted["limits"])
        needs_room = (spec and not is_same) if is_free else not (is_same and names == [before])
        node = _with_room(wanted, found, names) if needs_room else names[0]
    except Refusal as refusal:
        return {"node": "", "host": "", "problem": str(refusal)}
    return {"node": "" if is_free else node, "host": "" if is_free else host_of[node], "problem": ""}


def _with_room(wanted: Json, found: Json, names: Sequence[str]) -> str:
    """As our scheduler would choose, once the notebook's present pod has ended."""
    cluster, own = Cluster(), {pod["metadata"]["uid"] for pod in found["pods"]}
    for node in found["nodes"]:
        known = read_node(node)
        report = known.report and replace(
            known.report,
            rooms=known.report.rooms_without(own),
            shares=tuple(share for share in known.report.shares if share[0] not in own),
        )
        cluster.set_node(node["metadata"]["name"], replace(known, report=report, silent=False))
    containers = [{"name": "notebook", "resources": {"limits": wanted["limits"]}}]
    pod = pods.read({"metadata": dict.fromkeys(("uid", "namespace", "name"), ""), "spec": {"containers": containers}})
    assert pod is not None
    if ratings := cluster.rate(pod, names):
        return max(ratings, key=ratings.__getitem__)
    reasons = ". ".join(sorted({each.removeprefix("node(s) ") for each in cluster.reasons(pod, names).values()}))
    raise Refusal(f"The notebook is left as it is, since the nodes that it may use {reasons}. Ask for less, or later.")


def _size(limits: Json) -> object:
    request = dialects.from_limits(limits)
    return request and (request.memory_mib, request.compute)


def _takes_notebooks(node: Json) -> bool:
    """A cordon, and a node that is not ready, show as taints too."""
    taints = (node.get("spec") or {}).get("taints") or ()
    return all(taint["key"] == SLOTS or taint["effect"] == "PreferNoSchedule" for taint in taints)
