"""Carries out the cluster's part of an uninstall. Each step reads anew, and so finishes an interrupted one."""

from __future__ import annotations

import json
import time
from typing import Callable, Iterator, Mapping, Sequence

from gpuslice.kube.names import Json
from gpuslice.request import Refusal

from .._common.words import listed
from .._kube.client import NOT_FOUND, Client
from .._kube.objects import name_of, place_of
from . import cluster as decide
from .cluster import NOTEBOOK_LABEL, OUR_NAMES, POLICIES, SECURITY_LABEL, Scope

_LIVE = "status.phase!=Succeeded,status.phase!=Failed"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
# A policy that outlived the webhook would refuse pods in the other systems' dialects.
_ADMITTERS = (
    *(f"validatingadmission{kind}/gpuslice-{part}" for kind in ("policybindings", "policies") for part in POLICIES),
    *(f"mutatingwebhookconfigurations/{name}" for name in ("zzzz.gpuslice.io", "gpuslice")),
)
_USAGE = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuusages.gpuslice.io"
_NOTEBOOK_NAMESPACE = "gpuslice-notebooks"


class Cluster:
    """Raises `Refusal` and `ApiError`."""

    def __init__(self, client: Client, scope: Scope, check_mode: bool, timeout: float) -> None:
        self._client, self._scope, self._check_mode, self._timeout = client, scope, check_mode, timeout
        self.changes: list[str] = []
        self.notes: list[str] = []

    def problems(self, aliases: Mapping[str, str]) -> list[str]:
        classes = self._list(self._classes())
        return decide.problems(self._list("/api/v1/nodes"), self._live_pods(), classes, self._scope, aliases)

    def withdraw(self) -> None:
        """No new pod gets a share, and our own pods end while their runtime is still there."""
        # First: without its pods the webhook would refuse others'.
        for name in _ADMITTERS if self._scope.whole else ():
            self._delete(f"{_ADMISSION}/{name}", self._call("GET", f"{_ADMISSION}/{name}"))
        nodes = self._nodes()
        for node in nodes:
            self._patch(f"/api/v1/nodes/{name_of(node)}", node, decide.closing(node))
        for kind in ("daemonsets", "deployments") if self._scope.whole else ():
            self._delete_ours(f"/apis/apps/v1/namespaces/{self._scope.namespace}/{kind}")

        def ending() -> list[str]:
            path = f"/api/v1/namespaces/{self._scope.namespace}/pods"
            left = decide.leaving_pods(self._list(path), nodes, self._scope)
            for pod in left:
                self._delete(f"{path}/{name_of(pod)}", pod)
            return [f"the pod {place_of(pod)} on {pod['spec'].get('nodeName', 'no node')}" for pod in left]

        self._wait(ending)

    def give_back(self) -> None:
        for node in self._nodes():
            self._patch(f"/api/v1/nodes/{name_of(node)}", node, decide.giving_back(node))
        if not self._scope.whole:
            return
        self._delete(_USAGE, self._call("GET", _USAGE))
        # The last to go: it tells that the others may be ours.
        last = f"{_RBAC}/clusterroles/gpuslice-device-plugin"
        role = self._call("GET", last)
        for each in self._list("/apis/apps/v1/daemonsets") if role else ():
            path = f"/apis/apps/v1/namespaces/{each['metadata']['namespace']}/daemonsets/{name_of(each)}"
            self._patch(path, each, decide.without_our_rule(each))
        path = f"{self._classes()}/nvidia"
        if (found := self._call("GET", path)) and decide.is_our_class(found, role, self._live_pods()):
            self._delete(path, found)
        for prefix, kind in (("/apis/apps/v1", "deployments"), ("/api/v1", "services"), ("/api/v1", "secrets")):
            for each in self._list(f"{prefix}/{kind}", labelSelector=NOTEBOOK_LABEL):
                self._delete(f"{prefix}/namespaces/{each['metadata']['namespace']}/{kind}/{name_of(each)}", each)
        going = [name for name in dict.fromkeys([self._scope.namespace, _NOTEBOOK_NAMESPACE]) if self._clear(name)]
        self._delete_ours(f"{_RBAC}/clusterrolebindings")
        self._delete_ours(f"{_RBAC}/clusterroles", last="gpuslice-device-plugin")
        # Nothing can be installed into a namespace that is still ending.
        self._wait(
            lambda: [f"the namespace {name}" for name in going if self._call("GET", f"/api/v1/namespaces/{name}")]
        )

    def _clear(self, name: str) -> bool:
        """Whether the namespace goes as a whole."""
        path = f"/api/v1/namespaces/{name}"
        namespace = self._call("GET", path)
        if not namespace:
            return False
        contents = {each: self._list(each) for each in self._kinds_in(name)}
        strangers = list(decide.strangers([item for items in contents.values() for item in items]))
        if "gpuslice" in name and not strangers:
            self._delete(path, namespace)
            return True
        for kind, items in contents.items():
            for item in items:
                if decide.is_ours(item) and not item["metadata"].get("ownerReferences"):
                    self._delete(f"{kind}/{name_of(item)}", item)
        if decide.has_our_security_label(namespace):
            self._patch(path, namespace, {"metadata": {"labels": {SECURITY_LABEL: None}}})
        if "gpuslice" in name:
            self.notes.append(f"The namespace {name} stays, for {listed(strangers)}.")
        return False

    def _kinds_in(self, namespace: str) -> Iterator[str]:
        groups = [f"/apis/{each['preferredVersion']['groupVersion']}" for each in self._call("GET", "/apis")["groups"]]
        for group in ("/api/v1", *groups):
            # An add-on's own server may be down. The API server keeps nothing for it.
            for kind in self._client.call("GET", group, absent=(NOT_FOUND, 503)).get("resources", ()):
                if kind["namespaced"] and {"list", "delete"} <= set(kind["verbs"]) and kind["name"] != "events":
                    yield f"{group}/namespaces/{namespace}/{kind['name']}"

    def _nodes(self) -> list[Json]:
        return decide.nodes_of(self._list("/api/v1/nodes"), self._scope)

    def _live_pods(self) -> list[Json]:
        return self._list("/api/v1/pods", fieldSelector=_LIVE)

    def _classes(self) -> str:
        version = self._call("GET", "/apis/node.k8s.io").get("preferredVersion", {}).get("version", "v1")
        return f"/apis/node.k8s.io/{version}/runtimeclasses"

    def _delete_ours(self, path: str, last: str = "") -> None:
        labelled = self._list(path, labelSelector=f"{decide.OUR_LABEL}=gpuslice")
        for item in sorted(labelled, key=lambda item: name_of(item) == last):
            if name_of(item) in OUR_NAMES:
                self._delete(f"{path}/{name_of(item)}", item)

    def _delete(self, path: str, item: Json) -> None:
        if item and "deletionTimestamp" not in item["metadata"]:
            self._change(f"delete {item['kind']} {place_of(item)}", "DELETE", path, {"propagationPolicy": "Background"})

    def _patch(self, path: str, item: Json, patch: Json | None) -> None:
        if patch:
            self._change(f"patch {item['kind']} {place_of(item)}: {json.dumps(patch)}", "PATCH", path, patch)

    def _change(self, words: str, method: str, path: str, body: Json) -> None:
        self.changes.append(words)
        if not self._check_mode:
            self._call(method, path, body)

    def _wait(self, left: Callable[[], Sequence[str]]) -> None:
        deadline = time.monotonic() + self._timeout
        while (names := left()) and not self._check_mode:
            if time.monotonic() > deadline:
                raise Refusal(
                    f"After {self._timeout:g} s, these have not ended: {listed(names)}. See that their nodes are "
                    "ready, or delete those that are gone for good, and run again."
                )
            time.sleep(0.5)

    def _list(self, path: str, **query: str) -> list[Json]:
        return list(self._client.items(path, [NOT_FOUND], **query))

    def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Empty for what does not exist."""
        return self._client.call(method, path, body, [NOT_FOUND])
