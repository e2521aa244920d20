"""What the role device_plugin decides on the controller."""

from __future__ import annotations

import base64
import ipaddress
import re
from datetime import datetime, timedelta, timezone
from typing import Any, Mapping, Sequence
from urllib.parse import urlsplit

from gpuslice.kube import dialects
from gpuslice.kube.names import Json
from gpuslice.kube.placement import cluster
from gpuslice.request import Refusal

from .. import SOURCE

# The first minor version of Kubernetes that takes each.
_SCHEDULER_APIS = {25: "v1", 23: "v1beta3", 22: "v1beta2", 19: "v1beta1", 18: "v1alpha2"}


def controller_kubeconfig(config: Json, address: str, server: str = "") -> Json:
    """The current context of a control plane's kubeconfig, usable from the controller.

    kubernetes.core blanks every string of a kubeconfig out of its results, so "v1", "kubernetes" and "default" must
    not be in it: they are part of versions and nodes' names.
    """
    try:
        context = _entry(config, "context", config["current-context"])
        place, user = dict(_entry(config, "cluster", context["cluster"])), _entry(config, "user", context["user"])
    except (KeyError, TypeError, StopIteration):
        raise Refusal("The kubeconfig has no complete current context. Set gpuslice_kubeconfig_paths.") from None
    files = sorted({"certificate-authority", "client-certificate", "client-key", "tokenFile"} & {*place, *user})
    if files:
        raise Refusal(
            f"The kubeconfig refers to files ({', '.join(files)}), which the controller lacks. Make one with "
            "`kubectl config view --raw --flatten`, and name it in gpuslice_kubeconfig_paths."
        )
    url = urlsplit(place["server"])
    if not server and _is_local(url.hostname or ""):
        server = f"{url.scheme}://{f'[{address}]' if ':' in address else address}:{url.port or 443}"
        place.setdefault("tls-server-name", "kubernetes.default.svc")  # in every API server's certificate
    place["server"] = server or place["server"]
    name = "gpuslice-on-the-controller"
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": place}],
        "users": [{"name": name, "user": user}],
    }


def release(git_version: str) -> Json:
    """What depends on the server's version. Distributions add to it, as in v1.30.2+k3s1."""
    match = re.match(r"v1\.(\d+)\.\d+", git_version)
    if match is None or int(match[1]) < min(_SCHEDULER_APIS):
        raise Refusal(f"The API server has version {git_version}. gpuslice needs Kubernetes 1.18 or later.")
    minor = int(match[1])
    scheduler_api = next(name for first, name in _SCHEDULER_APIS.items() if minor >= first)
    return {
        "tag": match[0],
        "scheduler_api": scheduler_api,
        "match_conditions": minor >= 30,
        "seccomp": minor >= 19,
        "default_spreading": minor >= 20,
        # Up to the last version that is known to have the flag, which is deprecated.
        "retries_by_flag": 32 <= minor <= 34,
        "runtime_class_api": "v1" if minor >= 20 else "v1beta1",
        "policy_api": "v1" if minor >= 21 else "v1beta1",
    }


def scheduler_image(tag: str, repository: str, chosen: str) -> str:
    """Another minor version would misread its configuration, or the API's objects."""
    named = re.search(r":v?1\.(\d+)\.\d+[^/]*$", chosen)
    if named and named[1] != tag.split(".")[1]:
        raise Refusal(
            f"gpuslice_scheduler_image is {chosen}, but the API server has version {tag}. Name an image of that "
            "version, or set gpuslice_scheduler_repository instead, which follows the server."
        )
    return chosen or f"{repository}:{tag}"


def trusted_certificates(secrets: Sequence[Json], days: int) -> Json:
    """The webhook's certificate as stored, all that the API server must trust, and whether it is time for a new one."""
    from cryptography import x509

    data = (secrets[0].get("data") or {}) if secrets else {}
    try:
        serving = base64.b64decode(data["tls.crt"]).decode()
        ends = x509.load_pem_x509_certificate(serving.encode()).not_valid_after_utc
        trusted = base64.b64decode(data["ca.crt"]).decode()
    except (KeyError, ValueError):
        return {"serving": "", "trusted": "", "renew": True}
    renew = ends - datetime.now(timezone.utc) < timedelta(days=days / 3)
    return {"serving": serving, "trusted": trusted, "renew": renew}


def brief_node(node: Json) -> Json:
    """What the role decides from. The rest is most of a node, and the controller holds every node."""
    metadata, status = node["metadata"], node.get("status") or {}
    ours = {key: text for key, text in (metadata.get("annotations") or {}).items() if key.startswith("gpuslice.io/")}
    return {
        "metadata": {"name": metadata["name"], "labels": metadata.get("labels") or {}, "annotations": ours},
        "spec": {"taints": (node.get("spec") or {}).get("taints") or []},
        "status": {key: status[key] for key in ("addresses", "capacity", "nodeInfo") if key in status},
    }


def is_ready(workload: Json) -> bool:
    """Whether all pods of a DaemonSet or a Deployment are current and ready."""
    status = workload.get("status") or {}
    counts: Sequence[str]
    if "replicas" in workload["spec"]:
        wanted, counts = workload["spec"]["replicas"], ("replicas", "updatedReplicas", "availableReplicas")
    else:
        wanted, counts = status.get("desiredNumberScheduled"), ("updatedNumberScheduled", "numberReady")
    seen = status.get("observedGeneration") == workload["metadata"]["generation"]
    return seen and all(status.get(count, 0) == wanted for count in counts)


def kubectl_plugin(path: str) -> Json:
    return {"path": path, "content": (SOURCE / "gpuslice/kube/kubectl_gpuslice.py").read_text(encoding="utf-8")}


def share_names(aliases: Mapping[str, str]) -> list[str]:
    return dialects.share_names(dialects.with_aliases(aliases))


def problems(objects: Sequence[Json]) -> list[str]:
    """Why our pods are not ready, and why our nodes give no GPUs."""
    found = []
    for each in objects:
        problem = _node_problem(each) if each["kind"] == "Node" else _pod_problem(each)
        if problem:
            found.append(f"{each['kind']} {each['metadata']['name']}: {problem}")
    return found


def _entry(config: Json, kind: str, name: str) -> Any:
    return next(entry[kind] for entry in config[f"{kind}s"] if entry["name"] == name)


def _is_local(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _node_problem(node: Json) -> str:
    known = cluster.read_node(node)
    return cluster.UNREGISTERED if known.silent and known.report and not known.report.shares else known.problem


def _pod_problem(pod: Json) -> str:
    status = pod.get("status") or {}
    causes = []
    for container in status.get("containerStatuses") or ():
        if not container["ready"]:
            states = [container["state"].get("waiting"), container["state"].get("terminated")]
            states.append((container.get("lastState") or {}).get("terminated"))
            said = "; ".join(f"{state.get('reason')} {state.get('message', '')}".strip() for state in states if state)
            causes.append(f"{container['name']} is not ready: {said or 'it runs, and its probe fails'}")
    unmet = [each.get("message") or each["type"] for each in status.get("conditions") or () if each["status"] != "True"]
    return ". ".join(causes or unmet[:1]) or ("its node has not started it" if status.get("phase") == "Pending" else "")
