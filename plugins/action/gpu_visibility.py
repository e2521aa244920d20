"""Adds the pod to gpu_visibility. It is run from the controller, so that no host needs the cluster's credentials."""

from __future__ import annotations

import time
import uuid
from typing import Any

from ..module_utils._verify.judge import POD_CHECK
from ..module_utils._verify.room import Share
from ..module_utils._verify.rows import Row, result
from ..plugin_utils._common.action import Action, Result
from ..plugin_utils._kube import client as kube_client
from ..plugin_utils._verify.pod import LABELS, find_node, has_ended, judge_pod, leftovers, manifest


class ActionModule(Action):
    def perform(self, options: Result) -> Result:
        kubeconfig = options.pop("kubeconfig", None)
        outcome = self.call(options)
        plan = outcome.pop("pod_plan", None)
        if not kubeconfig or not plan:
            return outcome
        names = [plan["hostname"], self.variables["inventory_hostname"]]
        try:
            pod_rows = _check_pod(kubeconfig, plan, names)
        except ImportError:
            pod_rows = [POD_CHECK.skipped(kube_client.LACKING)]
        except kube_client.ApiError as error:
            pod_rows = [POD_CHECK.failed(f"The API server can't be used: {error.cause}")]
        return {**outcome, **result([*(Row(**row) for row in outcome["rows"]), *pod_rows])}


def _check_pod(kubeconfig: Any, plan: dict[str, Any], names: list[str]) -> list[Row]:
    with kube_client.connected(kubeconfig) as client:
        # The likeliest node first: with every host listing every node, the time would grow with the square.
        likely = client.items("/api/v1/nodes", fieldSelector=f"metadata.name={plan['hostname'].lower()}")
        node = find_node(list(likely), (), plan["uuids"])
        node = node or find_node(list(client.items("/api/v1/nodes")), names, plan["uuids"])
        if node is None:
            return [POD_CHECK.skipped("the host is no node of this cluster")] if plan["has_kubelet"] else []
        if plan["obstacle"]:
            return [POD_CHECK.skipped(plan["obstacle"])]
        share = Share(**plan["share"])
        wanted = manifest(uuid.uuid4().hex[:12], node["metadata"]["name"], plan["image"], share, plan["timeout"])
        pods = f"/api/v1/namespaces/{plan['namespace']}/pods"
        pod = _run_pod(client, pods, wanted, plan["timeout"])
        # Only now, since a killed run's pod may still have been starting.
        ours = client.items(pods, labelSelector=",".join(f"{key}={value}" for key, value in LABELS.items()))
        for name in leftovers(list(ours), node["metadata"]["name"], time.time()):
            _delete(client, f"{pods}/{name}")
        return [judge_pod(pod, plan["uuids"], share)]


def _run_pod(client: kube_client.Client, pods: str, wanted: dict[str, Any], timeout: int) -> dict[str, Any]:
    path, deadline = f"{pods}/{wanted['metadata']['name']}", time.monotonic() + timeout
    try:
        pod = client.call("POST", pods, wanted)
        while not has_ended(pod) and time.monotonic() < deadline:
            time.sleep(0.5)
            pod = client.call("GET", path)
        return pod
    finally:
        _delete(client, path)  # a create that timed out may still have made it


def _delete(client: kube_client.Client, path: str) -> None:
    client.call("DELETE", path, absent=[kube_client.NOT_FOUND], gracePeriodSeconds=0)
