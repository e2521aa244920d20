"""Writes and withdraws claims: room that a pod's own status holds while the pod is unbound.

Every extender counts every claim that its watch shows. So one that has seen its own claim come back has also seen all
earlier ones, and can tell whether the room is really there, whoever else believes that they lead.
"""

from __future__ import annotations

import secrets
from datetime import datetime, timezone

from gpuslice.kube import pods
from gpuslice.kube.api import Api, timestamp
from gpuslice.kube.names import GRANT_CONDITION, RETRY_ANNOTATION, Json
from gpuslice.kube.pods import Claim, GpuPod, Grants


def new(node: str, waits_for: tuple[str, ...] | None = None) -> Claim:
    return Claim(node, secrets.token_hex(6), waits_for)


def write(api: Api, pod: GpuPod, claim: Claim, grants: Grants, version: str) -> str:
    """Returns the pod's new resource version. `version` is one that was unbound, so no bound pod loses its grant."""
    metadata = {"uid": pod.uid, "resourceVersion": version}
    patch = {"metadata": metadata, "status": {"conditions": [pods.grant_condition(claim, grants, timestamp())]}}
    return str(api.patch_pod_status(pod.namespace, pod.name, patch)["metadata"]["resourceVersion"])


def withdraw(api: Api, pod: GpuPod, claim: Claim) -> None:
    """Unless the pod is bound or has another claim by now. A bind that is still on its way then fails."""
    current = api.get_pod(pod.namespace, pod.name)
    if current["metadata"]["uid"] != pod.uid or pods.claim_of(current) != claim:
        return
    metadata = {**_touched(pod), "resourceVersion": current["metadata"]["resourceVersion"]}
    status = {"conditions": [{"type": GRANT_CONDITION, "$patch": "delete"}], "nominatedNodeName": None}
    api.patch_pod_status(pod.namespace, pod.name, {"metadata": metadata, "status": status})


def touch(api: Api, pod: GpuPod) -> None:
    """Makes the scheduler try the pod again."""
    api.patch_pod_status(pod.namespace, pod.name, {"metadata": _touched(pod)})


def _touched(pod: GpuPod) -> Json:
    return {"uid": pod.uid, "annotations": {RETRY_ANNOTATION: datetime.now(timezone.utc).isoformat()}}
