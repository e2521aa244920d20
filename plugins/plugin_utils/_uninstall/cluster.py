"""What an uninstall takes from the cluster and gives back to it, decided from the objects as they are."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from typing import Any, Iterator, Mapping, Sequence

from gpuslice.kube import dialects, pods
from gpuslice.kube.names import GPU_LABELS, LABELS_ANNOTATION, NODE_LABEL, SCHEDULER, Json
from gpuslice.request import Refusal

from .._common.words import listed
from .._kube import nodes as kube_nodes
from .._kube.nodes import HOST_ANNOTATION, NVIDIA_LABEL, SWITCH_LABEL, SWITCH_RULE, TOOLKIT_LABEL, is_control_plane
from .._kube.objects import REQUIRED, meta, name_of, place_of

OUR_LABEL = "app.kubernetes.io/name"
NOTEBOOK_LABEL = "gpuslice.io/notebook"
SECURITY_LABEL = "pod-security.kubernetes.io/enforce"
_PARTS = ("device-plugin", "nvidia-device-plugin", "scheduler", "webhook", "extender", "volume-scheduler", "registry")
OUR_NAMES = frozenset(f"gpuslice-{part}" for part in (*_PARTS, "metrics", "usage", "viewer"))
POLICIES = ("webhook", "device-plugin")
# The API server's name for kubernetes.core, where that does not apply. No release has marked what it wrote that way.
_ROLES_MANAGER = "OpenAPI-Generator"
_IN_EVERY_NAMESPACE = ("default", "kube-root-ca.crt", "openshift-service-ca.crt", "istio-ca-root-cert")


@dataclass(frozen=True)
class Scope:
    # For each host that leaves, its variables as `kube_nodes` takes them, and `handler_goes`.
    hosts: Mapping[str, Mapping[str, Any]]
    whole: bool
    namespace: str


def nodes_of(nodes: Sequence[Json], scope: Scope) -> list[Json]:
    """The nodes that leave. With the cluster's parts, also those that are no longer in the inventory."""
    directory = kube_nodes.Directory(nodes)
    names = {directory.find(host, variables) for host, variables in scope.hosts.items()}
    marked = [node for node in nodes if _our_labels(node) or _our_annotations(node)]
    # Another host's node is not this one's, however alike their names.
    return [
        node
        for node in marked
        if scope.whole
        or (name_of(node) in names and meta(node, "annotations").get(HOST_ANNOTATION) in (None, *scope.hosts))
    ]


def problems(
    nodes: Sequence[Json], live: Sequence[Json], classes: Sequence[Json], scope: Scope, aliases: Mapping[str, str]
) -> list[str]:
    table = dialects.with_aliases(aliases)
    is_served = {name_of(node): bool(_our_labels(node)) for node in nodes_of(nodes, scope)}
    directory = kube_nodes.Directory(nodes)
    losing = {directory.find(host, each) for host, each in scope.hosts.items() if each["handler_goes"]}
    handled = {name_of(each) for each in classes if each["handler"] == "nvidia"}
    holding, waiting, naming = [], [], []
    for pod in live:
        spec, claim = pod["spec"], pods.claim_of(pod)
        node = spec.get("nodeName") or (claim.node if claim else "")
        if node in is_served and _holds(pod, table, is_served[node]):
            holding.append(f"{place_of(pod)} on {node}")
        elif not spec.get("nodeName") and scope.whole and spec.get("schedulerName") == SCHEDULER:
            waiting.append(place_of(pod))
        elif node in losing and spec.get("runtimeClassName") in handled:
            naming.append(f"{place_of(pod)} on {node}")
    found = (
        ("These pods hold GPUs, whether or not they have started: {}.", holding),
        ("These pods wait for our scheduler: {}.", waiting),
        ("These pods name the runtime nvidia, and could not restart without it: {}.", naming),
    )
    return [text.format(listed(names)) for text, names in found if names]


def closing(node: Json) -> Json | None:
    """The patch after which no pod is placed on the node, and our plugin leaves it."""
    return {"metadata": {"labels": dict.fromkeys(_our_labels(node))}} if _our_labels(node) else None


def leaving_pods(live: Sequence[Json], nodes: Sequence[Json], scope: Scope) -> list[Json]:
    """Our own. The scheduler and the webhook may run on a control plane's node with or without its GPUs."""
    leaving = {name_of(node): node for node in nodes}

    def leaves(pod: Json) -> bool:
        node = leaving.get(pod["spec"].get("nodeName", ""))
        is_plugin = meta(pod, "labels").get("app.kubernetes.io/component", "").endswith("device-plugin")
        return node is not None and (is_plugin or not is_control_plane(node))

    ours = [pod for pod in live if meta(pod, "labels").get(OUR_LABEL) == "gpuslice" and _is_owned_by_ours(pod)]
    return [pod for pod in ours if scope.whole or leaves(pod)]


def giving_back(node: Json) -> Json:
    """The patch that leaves nothing of ours on a node, and lets NVIDIA's plugin return to one that we took over."""
    labels: dict[str, str | None] = dict.fromkeys(_our_labels(node))
    described = meta(node, "annotations").get(LABELS_ANNOTATION, "").split(",")
    labels.update({key: None for key in GPU_LABELS if key in described})
    for switch in (SWITCH_LABEL, TOOLKIT_LABEL):
        if meta(node, "labels").get(switch) == "false" and _we_wrote(node, "metadata", "labels", switch):
            # The GPU Operator's pods run only where their label is true.
            others = [key for key in meta(node, "labels") if key.startswith("nvidia.com/gpu.deploy.")]
            labels[switch] = "true" if len(others) > 1 else None
    return {"metadata": {"labels": labels, "annotations": dict.fromkeys(_our_annotations(node))}}


def without_our_rule(daemon_set: Json) -> Json | None:
    """The patch that undoes `kube_nodes.switch_patches`, unless the rule has been taken into the set's manifest."""
    keys = ("spec", "template", "spec", "affinity", "nodeAffinity", REQUIRED)
    affinity = copy.deepcopy(daemon_set["spec"]["template"]["spec"].get("affinity") or {})
    terms = ((affinity.get("nodeAffinity") or {}).get(REQUIRED) or {}).get("nodeSelectorTerms") or []
    applied = meta(daemon_set, "annotations").get("kubectl.kubernetes.io/last-applied-configuration", "")
    has_rule = any(SWITCH_RULE in term.get("matchExpressions", ()) for term in terms)
    if not has_rule or SWITCH_LABEL in applied or not _we_wrote(daemon_set, *keys):
        return None
    for term in terms:
        term["matchExpressions"] = [each for each in term.get("matchExpressions", ()) if each != SWITCH_RULE]
    terms = [term for term in ({key: value for key, value in each.items() if value} for each in terms) if term]
    patch: Any = {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms} if terms else None}}
    if not terms and len(affinity["nodeAffinity"]) == 1:
        patch = {"nodeAffinity": None} if len(affinity) > 1 else None
    return {"spec": {"template": {"spec": {"affinity": patch}}}}


def is_our_class(runtime_class: Json, role: Json | None, live: Sequence[Json]) -> bool:
    """The role makes the class after our ClusterRole, and only where there is none."""
    made = runtime_class["metadata"]["creationTimestamp"]
    managers = {entry["manager"] for entry in runtime_class["metadata"].get("managedFields") or ()}
    is_named = any(pod["spec"].get("runtimeClassName") == name_of(runtime_class) for pod in live)
    return bool(
        role and role["metadata"]["creationTimestamp"] <= made and managers == {_ROLES_MANAGER} and not is_named
    )


def is_ours(item: Json) -> bool:
    """Of the objects in our namespaces."""
    labels = meta(item, "labels")
    if NOTEBOOK_LABEL in labels:
        return bool(item["kind"] != "PersistentVolumeClaim")
    has_no_label = item["kind"] in ("Secret", "Lease", "Endpoints")
    is_trial = labels.get(OUR_LABEL) == "gpuslice-verify"
    return is_trial or (name_of(item) in OUR_NAMES and (has_no_label or labels.get(OUR_LABEL) == "gpuslice"))


def strangers(items: Sequence[Json]) -> Iterator[str]:
    """What the deletion of a namespace would take from others."""
    for item in items:
        is_token = item.get("type") == "kubernetes.io/service-account-token"
        is_automatic = item["kind"] in ("ServiceAccount", "ConfigMap") and name_of(item) in _IN_EVERY_NAMESPACE
        if not (is_ours(item) or is_token or is_automatic or item["metadata"].get("ownerReferences")):
            yield f"{item['kind']} {name_of(item)}"


def has_our_security_label(namespace: Json) -> bool:
    return _managers(namespace, "metadata", "labels", SECURITY_LABEL) == {"gpuslice"}


def _holds(pod: Json, table: dialects.Table, is_served: bool) -> bool:
    """On a node without our labels, only a share that we placed before they went is not another plugin's."""
    try:
        asking = pods.read(pod, table)
    except Refusal:
        return is_served
    return bool(asking and (is_served or (pod["spec"].get("schedulerName") == SCHEDULER and not asking.only_slots)))


def _is_owned_by_ours(pod: Json) -> bool:
    owners = [each["name"] for each in pod["metadata"].get("ownerReferences") or ()]
    return any(owner in OUR_NAMES or owner.rpartition("-")[0] in OUR_NAMES for owner in owners)


def _our_labels(node: Json) -> list[str]:
    return [key for key in (NODE_LABEL, NVIDIA_LABEL) if key in meta(node, "labels")]


def _our_annotations(node: Json) -> list[str]:
    return [key for key in meta(node, "annotations") if key.startswith("gpuslice.io/")]


def _we_wrote(item: Json, *keys: str) -> bool:
    """An object from before Kubernetes 1.18 names no manager at all."""
    return _managers(item, *keys) <= {_ROLES_MANAGER}


def _managers(item: Json, *keys: str) -> set[str]:
    found = set()
    for entry in item["metadata"].get("managedFields") or ():
        fields = entry.get("fieldsV1")
        for key in keys:
            fields = (fields or {}).get(f"f:{key}")
        if fields is not None:
            found.add(entry["manager"])
    return found
