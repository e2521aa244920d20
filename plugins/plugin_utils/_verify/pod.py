"""The pod that runs the probe on one node, and what its status says."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Collection, Mapping, Sequence

from ...module_utils._verify.engine import LONGER, PROBE, PROBE_INSIDE, ProbeError, parse_report
from ...module_utils._verify.judge import POD_CHECK, judge_view
from ...module_utils._verify.room import NAME_PREFIX, Share
from ...module_utils._verify.rows import Row

Object = Mapping[str, Any]  # as the API server sends it

PULL_SECRET = "gpuslice-registry"  # in another namespace the node's own credentials do
LABELS = {"app.kubernetes.io/name": "gpuslice-verify"}
# The scheduler's words for a node at its limit of pods, and our extender's for room that a tenant took meanwhile.
_BUSY = ("Too many pods", "have no room", "have no GPU for this pod")


def find_node(nodes: Sequence[Object], names: Collection[str], uuids: Collection[str]) -> Object | None:
    """A node's name need not be the inventory's. The GPUs that the device plugin reports there settle it."""
    for node in nodes:
        reported = " ".join(node["metadata"].get("annotations", {}).values())
        if any(uuid in reported for uuid in uuids):
            return node
    for node in nodes:
        known_as = {node["metadata"]["name"], *(entry["address"] for entry in node["status"].get("addresses", ()))}
        if known_as & {name.lower() for name in names}:
            return node
    return None


def manifest(name: str, node: str, image: str, share: Share, timeout: int) -> dict[str, Any]:
    """It names no scheduler and no node outright, so it passes the webhook and the scheduler as a tenant's does."""
    limits = {"gpuslice.io/memory": f"{share.memory_mib}Mi"} if share.memory_mib else {"nvidia.com/gpu": "1"}
    if share.compute:
        limits["gpuslice.io/compute"] = str(share.compute)
    on_node = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    container = {
        "name": "probe",
        "image": image,
        "command": [PROBE_INSIDE, "--timeout", str(timeout), "--output", "/dev/termination-log", "cards"],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "env": [
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"},  # as in CUDA's images; it must grant nothing
            {"name": "NVIDIA_DRIVER_CAPABILITIES", "value": "compute,utility"},
        ],
        "resources": {"limits": limits},
        "volumeMounts": [{"name": "probe", "mountPath": PROBE_INSIDE, "readOnly": True}],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": NAME_PREFIX + name, "labels": LABELS},
        "spec": {
            "restartPolicy": "Never",
            "activeDeadlineSeconds": timeout,
            "automountServiceAccountToken": False,
            "imagePullSecrets": [{"name": PULL_SECRET}],
            "tolerations": [{"operator": "Exists"}],  # a node is verified before it is uncordoned
            "affinity": {
                "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [on_node]}}
            },
            "containers": [container],
            "volumes": [{"name": "probe", "hostPath": {"path": PROBE, "type": "File"}}],
        },
    }


def has_ended(pod: Object) -> bool:
    return "terminated" in _state(pod) or pod["status"].get("phase") in ("Succeeded", "Failed")


def leftovers(pods: Sequence[Object], node: str, now: float) -> list[str]:
    """The pods that killed runs left for `node`. Another run may be waiting for a young one that has not ended."""
    names = []
    for pod in pods:
        metadata, spec = pod["metadata"], pod["spec"]
        made = datetime.strptime(metadata["creationTimestamp"], "%Y-%m-%dT%H:%M:%S%z").timestamp()
        is_over = has_ended(pod) or now - made > spec.get("activeDeadlineSeconds", 0)
        # One that no scheduler took is on no node.
        if is_over and metadata["name"].startswith(NAME_PREFIX) and spec.get("nodeName", node) == node:
            names.append(metadata["name"])
    return names


def judge_pod(pod: Object, uuids: Collection[str], share: Share) -> Row:
    ended = _state(pod).get("terminated")
    if ended is None:
        status = pod["status"]
        accounts = [status, *status.get("conditions", ()), _state(pod).get("waiting", {})]
        causes = [account.get("message") or account.get("reason") for account in accounts]
        cause = next(filter(None, reversed(causes)), "no scheduler took it")
        if any(words in cause for words in _BUSY):
            return POD_CHECK.skipped(f"the node is busy: {cause}")
        return POD_CHECK.failed(f"The pod did not run, and is {status.get('phase')}: {cause.rstrip('.')}. {LONGER}")
    if pod["status"].get("reason") == "DeadlineExceeded":
        return POD_CHECK.failed(f"The pod was stopped at its deadline. {LONGER}")
    try:
        report = parse_report(ended.get("message") or ended.get("reason", ""), "")
    except ProbeError as error:
        return POD_CHECK.failed(str(error))
    return judge_view(POD_CHECK, report, uuids, share.memory_mib)


def _state(pod: Object) -> Object:
    """An injected sidecar may stand beside the probe."""
    statuses = pod["status"].get("containerStatuses", ())
    return next((status["state"] for status in statuses if status["name"] == "probe"), {})
