"""A node's side of its turn in a driver's rollout: cordon, eviction, and the way back into service."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, Callable, Collection, Mapping, Sequence

from .._kube.client import NOT_FOUND, ApiError, Client
from .._kube.objects import has_ended, is_ready, place_of

Json = Mapping[str, Any]

# Set in the same request as the cordon, so that ours is never taken for the operator's, nor theirs for ours.
CORDON_MARK = "gpuslice.io/cordoned-by"
BAD_REQUEST, CONFLICT, BUDGET_SPENT = 400, 409, 429
_UNANSWERED = (0, 502, 503, 504)  # the API server may be on the host that was just rebooted
_WORKLOADS = {"ReplicaSet": "replicasets", "StatefulSet": "statefulsets"}


def is_cordoned(node: Json) -> bool:
    return bool((node.get("spec") or {}).get("unschedulable"))


def is_marked(node: Json) -> bool:
    return CORDON_MARK in (node["metadata"].get("annotations") or {})


def is_ours(pod: Json) -> bool:
    return (pod["metadata"].get("labels") or {}).get("app.kubernetes.io/name") == "gpuslice"


def owner_of(pod: Json) -> Json:
    return next((owner for owner in pod["metadata"].get("ownerReferences") or () if owner.get("controller")), {})


def has_data(pod: Json) -> bool:
    """Whether it has an emptyDir on disk, which goes with it. One in memory is as a rule /dev/shm."""
    volumes = pod["spec"].get("volumes") or ()
    return any("emptyDir" in each and not each["emptyDir"].get("medium") for each in volumes)


@dataclass(frozen=True)
class Selection:
    """The pods that must leave."""

    share_names: Collection[str] = ()
    # NAMESPACE/NAME of those that see GPUs, whatever their limits say.
    seeing: Collection[str] = ()
    everything: bool = False

    def __call__(self, pod: Json) -> bool:
        # An evicted pod of a DaemonSet, or of the kubelet's own folder, would be back at once.
        if owner_of(pod).get("kind") in ("DaemonSet", "Node"):
            return False
        # Verification needs our scheduler and webhook, and on a cluster of one node they have nowhere else to go.
        if has_ended(pod) or is_ours(pod):
            return False
        containers = [*pod["spec"]["containers"], *(pod["spec"].get("initContainers") or ())]
        limits = [(each.get("resources") or {}).get("limits") or {} for each in containers]
        names = [name for each in limits for name, amount in each.items() if str(amount) != "0"]
        asks = any(name in self.share_names or name.startswith("nvidia.com/") for name in names)
        return self.everything or asks or place_of(pod) in self.seeing


class Node:
    def __init__(self, client: Client, name: str) -> None:
        self._client, self._ask = client, client.call
        self._name, self._path = name, f"/api/v1/nodes/{name}"

    def cordon(self, resumed: bool) -> bool:
        node = self._ask("GET", self._path)
        if not is_cordoned(node):
            return self._set(True, "upgrade")
        # Our mark outlasts a `kubectl uncordon`. Without a record on the host, this cordon is a later one.
        return is_marked(node) and not resumed and self._set(True, None)

    def uncordon(self) -> bool:
        return is_marked(self._ask("GET", self._path)) and self._set(None, None)

    def is_cordoned(self) -> bool:
        return is_cordoned(self._ask("GET", self._path))

    def pods(self, selection: Callable[[Json], bool]) -> list[Json]:
        return list(filter(selection, self._client.items("/api/v1/pods", fieldSelector=f"spec.nodeName={self._name}")))

    def workloads(self, selection: Selection) -> list[dict[str, Any]]:
        """The workloads that will lose pods, each with how many it has ready."""
        paths = {
            f"/apis/apps/v1/namespaces/{pod['metadata']['namespace']}/{_WORKLOADS[owner['kind']]}/{owner['name']}"
            for pod in self.pods(selection)
            if (owner := owner_of(pod)).get("kind") in _WORKLOADS and owner["apiVersion"] == "apps/v1"
        }
        return [{"path": path, "ready": _ready(self._ask("GET", path, absent=[NOT_FOUND]))} for path in sorted(paths)]

    def evict(self, selection: Selection, bare_pods: bool, data: bool) -> list[str]:
        """One try for each pod. Returns those that were still there, each with why."""
        return [f"{place_of(pod)} ({self._evict(pod, bare_pods, data)})" for pod in self.pods(selection)]

    def unready(self) -> list[str]:
        if not is_ready(self._ask("GET", self._path)):
            return ["it is not Ready"]
        return [f"{place_of(pod)} is not Ready" for pod in self.pods(is_ours) if not (is_ready(pod) or has_ended(pod))]

    def lacking(self, workloads: Sequence[Json], cordoned: bool) -> list[str]:
        """The workloads with fewer pods ready than before. One that was scaled down or deleted since needs fewer."""
        found = []
        for before in workloads:
            now = self._ask("GET", before["path"], absent=[NOT_FOUND])
            # Pods that wait for a node that stays cordoned never come.
            stuck = self._unschedulable(now) if cordoned and now else 0
            wanted = min(before["ready"], now.get("spec", {}).get("replicas", 0) - stuck)
            if _ready(now) < wanted:
                found.append(f"the {now['kind']} {place_of(now)} has {_ready(now)} of {wanted} pods ready")
        return found

    def _unschedulable(self, workload: Json) -> int:
        metadata = workload["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods"
        pending = self._client.items(path, fieldSelector="status.phase=Pending")
        pods = [pod for pod in pending if owner_of(pod).get("uid") == metadata["uid"]]
        conditions = [each for pod in pods for each in pod["status"].get("conditions") or ()]
        return sum((each["type"], each.get("reason")) == ("PodScheduled", "Unschedulable") for each in conditions)

    def _evict(self, pod: Json, bare_pods: bool, data: bool) -> str:
        metadata = pod["metadata"]
        if metadata.get("deletionTimestamp"):
            return "it is ending"
        if not (bare_pods or owner_of(pod)):
            return "nothing would start it again, and upgrade_evict_bare_pods is false"
        if has_data(pod) and not data:
            return "its emptyDir would be lost, and upgrade_delete_emptydir_data is false"
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/eviction"
        # A StatefulSet's next pod has the same name.
        options = {"preconditions": {"uid": metadata["uid"]}}
        body = {"kind": "Eviction", "metadata": {"name": metadata["name"]}, "deleteOptions": options}
        try:
            if not self._ask("POST", path, {"apiVersion": "policy/v1", **body}, (BAD_REQUEST, NOT_FOUND, CONFLICT)):
                self._ask("POST", path, {"apiVersion": "policy/v1beta1", **body}, (NOT_FOUND, CONFLICT))  # before 1.22
        except ApiError as error:
            if error.status != BUDGET_SPENT:
                raise
            causes = (error.answer.get("details") or {}).get("causes") or [error.answer]
            return str(causes[0].get("message", "its disruption budget is spent")).rstrip(".")
        return "it is ending"

    def _set(self, unschedulable: bool | None, mark: str | None) -> bool:
        patch = {"metadata": {"annotations": {CORDON_MARK: mark}}, "spec": {"unschedulable": unschedulable}}
        self._ask("PATCH", self._path, patch)
        return True


def survey(client: Client, selection: Selection) -> dict[str, Any]:
    """The nodes, and by node the GPU pods: each NAMESPACE/NAME with whether anything would start it again."""
    nodes = list(client.items("/api/v1/nodes"))
    pods: dict[str, dict[str, bool]] = {}
    with_data = []
    for pod in filter(selection, client.items("/api/v1/pods")):
        with_data += [place_of(pod)] if has_data(pod) else []
        pods.setdefault(pod["spec"].get("nodeName", ""), {})[place_of(pod)] = bool(owner_of(pod))
    for node in nodes:
        node["metadata"].pop("managedFields", None)
        node.get("status", {}).pop("images", None)
    return {"nodes": nodes, "pods": pods, "pods_with_data": with_data}


def wait(obstacles: Callable[[], list[str]], seconds: float, say: Callable[[str], None]) -> list[str]:
    """The obstacles that are left after so long. Each new state is said once."""
    deadline, said = time.monotonic() + seconds, None
    while True:
        try:
            left = obstacles()
        except ApiError as error:
            if error.status not in _UNANSWERED:
                raise
            left = [f"the API server does not answer ({error.cause.rpartition(': ')[2]})"]
        if not left or time.monotonic() >= deadline:
            return left
        if left != said:
            say("; ".join(left))
            said = left
        time.sleep(1)


def _ready(workload: Json) -> int:
    return int((workload.get("status") or {}).get("readyReplicas", 0))
