"""Read a cluster from the controller."""

from __future__ import annotations

from typing import Any

from ..plugin_utils._common.action import OnController, Result, failed
from ..plugin_utils._kube import client as kube_client
from ..plugin_utils._kube import plan as kube


class ActionModule(OnController):
    errors = (ImportError,)

    def perform(self, options: Result) -> Result:
        try:
            with kube_client.connected(options["kubeconfig"]) as client:
                return {"changed": False, **_read(client, options["namespace"], options["pull_secret"])}
        except kube_client.ApiError as error:
            return failed(f"{error}. {kube_client.OTHER_URL}")


def _read(client: kube_client.Client, namespace: str, pull_secret: str | None) -> dict[str, Any]:
    def named(path: str, name: str) -> list[dict[str, Any]]:
        return list(client.items(path, fieldSelector=f"metadata.name={name}"))

    policies = client.items("/apis/nvidia.com/v1/clusterpolicies", [kube_client.NOT_FOUND])
    monitoring = client.call("GET", "/apis/monitoring.coreos.com/v1", absent=[kube_client.NOT_FOUND])
    release = kube.release(client.call("GET", "/version")["gitVersion"])
    secrets, apps = f"/api/v1/namespaces/{namespace}/secrets", f"/apis/apps/v1/namespaces/{namespace}"
    workloads = [each for kind in ("daemonsets", "deployments") for each in client.items(f"{apps}/{kind}")]
    return {
        "release": release,
        "nodes": [kube.brief_node(node) for node in client.items("/api/v1/nodes")],
        "certificates": [
            {"data": {name: text for name, text in (secret.get("data") or {}).items() if name.endswith(".crt")}}
            for secret in named(secrets, "gpuslice-webhook")
        ],
        "has_pull_secret": any(
            secret.get("data") == {".dockerconfigjson": pull_secret} for secret in named(secrets, "gpuslice-registry")
        ),
        "has_metrics_token": any((each.get("data") or {}).get("token") for each in named(secrets, "gpuslice-metrics")),
        "has_service_monitors": any(kind["name"] == "servicemonitors" for kind in monitoring.get("resources", ())),
        "operator_namespaces": sorted({(each.get("status") or {}).get("namespace", "") for each in policies} - {""}),
        "has_runtime_class": bool(named(f"/apis/node.k8s.io/{release['runtime_class_api']}/runtimeclasses", "nvidia")),
        "ready": [each["metadata"]["name"] for each in workloads if kube.is_ready(each)],
    }
