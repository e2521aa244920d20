"""Waits for a notebook's pod from the controller."""

from __future__ import annotations

import time
from typing import Any, Mapping, Sequence

from ..plugin_utils._common.action import OnController, Result
from ..plugin_utils._kube import client as kube_client
from ..plugin_utils._kube.plan import is_ready

SETTLE_SECONDS = 10  # the share of the pod before it may still be on its way back
_PASSING = ("ContainerCreating", "PodInitializing")


class ActionModule(OnController):
    errors = (kube_client.ApiError, ImportError)

    def perform(self, options: Result) -> Result:
        with kube_client.connected(options["kubeconfig"]) as client:
            return wait(client, options["namespace"], options["user"], options["timeout"])


def wait(client: kube_client.Client, namespace: str, user: str, timeout: int) -> dict[str, Any]:
    began = unhindered = time.monotonic()
    while time.monotonic() - began <= timeout:
        deployment = client.call("GET", f"/apis/apps/v1/namespaces/{namespace}/deployments/notebook-{user}")
        if is_ready(deployment):
            return {"changed": False, "ready": True, "obstacle": ""}
        pods = client.items(f"/api/v1/namespaces/{namespace}/pods", labelSelector=f"gpuslice.io/notebook={user}")
        if not (found := obstacle(deployment, list(pods))):
            unhindered = time.monotonic()
        elif time.monotonic() - unhindered >= SETTLE_SECONDS:
            return {"changed": False, "ready": False, "obstacle": found}
        time.sleep(1)
    return {"changed": False, "ready": False, "obstacle": ""}


def obstacle(deployment: Mapping[str, Any], pods: Sequence[Mapping[str, Any]]) -> str:
    """What will not pass by itself, as a pull of the image or a new volume does."""
    conditions = (deployment.get("status") or {}).get("conditions") or ()
    causes = [each["message"] for each in conditions if each["type"] == "ReplicaFailure"]
    for status in (pod["status"] for pod in pods if not pod["metadata"].get("deletionTimestamp")):
        for each in status.get("conditions") or ():
            if each.get("reason") == "Unschedulable" and "PersistentVolumeClaim" not in each["message"]:
                causes.append(each["message"].split(" preemption:")[0])
        for container in status.get("containerStatuses") or ():
            state = container["state"].get("waiting") or container["state"].get("terminated")
            if state and state.get("reason") not in _PASSING:
                last = (container.get("lastState") or {}).get("terminated") or {}
                causes.append(last.get("message") or state.get("message") or state.get("reason"))
    return str(next(filter(None, causes), "")).rstrip(".")
