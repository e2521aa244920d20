"""Cordons and evictions on a real API server. The test plays the kubelets and the controllers."""

import json
import socket

import pytest
from ansible_collections.gpuslice.cluster.plugins.action.upgrade_node import ActionModule, _perform
from ansible_collections.gpuslice.cluster.plugins.module_utils._upgrade.record import UpgradeError
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._kube import client as kube_client

from lab.control_plane import control_plane

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

PODS = "/api/v1/namespaces/default/pods"
SETS = "/apis/apps/v1/namespaces/default/replicasets"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
SHARE = {"gpuslice.io/memory": "1"}
DEFAULTS = {name: option.get("default") for name, option in ActionModule.specification.items()}
USUAL = {**DEFAULTS, "pods": {"share_names": list(SHARE)}, "evict_bare_pods": True}


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with control_plane(tmp_path_factory.mktemp("plane")) as started:
        yield started


@pytest.fixture
def node(plane, monkeypatch):
    monkeypatch.setattr(kube_client, "PAGE", 2)

    class Node:
        name = f"n{len(plane.call('GET', '/api/v1/nodes')['items'])}"
        path = f"/api/v1/nodes/{name}"
        config = json.loads(plane.kubeconfig.read_text())

        def make(self, state, **options):
            with kube_client.connected(self.config) as client:
                return _perform(client, {**USUAL, "name": self.name, "state": state, **options})

        def pod(self, name, limits, owner=None, **more):
            owners = [{"apiVersion": "apps/v1", "kind": owner, "name": name, "uid": "1", "controller": True}]
            metadata = {"name": name, "labels": {"app": name}, "ownerReferences": owners if owner else []}
            containers = [{"name": "c", "image": "none", "resources": {"limits": limits}}]
            spec = {"nodeName": self.name, "containers": containers, "terminationGracePeriodSeconds": 0}
            plane.call("POST", PODS, {"metadata": metadata, "spec": {**spec, **more}})
            status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
            plane.call("PATCH", f"{PODS}/{name}/status", {"status": status})

        def pods(self):
            found = plane.call("GET", PODS)["items"]
            return {pod["metadata"]["name"] for pod in found if pod["spec"]["nodeName"] == self.name}

    plane.call("POST", "/api/v1/nodes", {"metadata": {"name": Node.name}})
    return Node()


def test_only_our_own_cordon_is_lifted(plane, node):
    def kubectl(cordon):
        plane.call("PATCH", node.path, {"spec": {"unschedulable": cordon}})

    assert node.make("cordoned")["changed"] and plane.call("GET", node.path)["spec"]["unschedulable"]
    assert not node.make("cordoned", resumed=True)["changed"]
    assert node.make("uncordoned") == {"changed": True, "cordoned": False}
    assert not plane.call("GET", node.path)["metadata"].get("annotations")

    kubectl(True)
    for resumed in (False, True):
        node.make("cordoned", resumed=resumed)
        assert node.make("uncordoned") == {"changed": False, "cordoned": True}

    # A turn that the operator ended by hand leaves our mark, and their later cordon is still theirs.
    kubectl(False)
    node.make("cordoned")
    node.make("cordoned")
    assert node.make("uncordoned")["cordoned"]


def test_gpu_pods_leave_and_the_others_only_for_a_reboot(plane, node):
    node.pod("share", SHARE, "Job")
    node.pod("whole", {"nvidia.com/gpu": "1"})
    node.pod("unasked", {}, "Job")
    node.pod("plain", {"nvidia.com/gpu": "0"}, "Job")
    node.pod("daemon", SHARE, "DaemonSet")
    node.pod("webhook", {}, "Job")
    plane.call("PATCH", f"{PODS}/webhook", {"metadata": {"labels": {"app.kubernetes.io/name": "gpuslice"}}})
    assert node.make("read")["pods"][node.name] == {"default/share": True, "default/whole": False}
    with pytest.raises(UpgradeError, match=r"default/whole \(nothing would start it again"):
        node.make("drained", evict_bare_pods=False)
    node.make("drained", timeout=30, pods={"seeing": ["default/unasked"]})
    assert node.pods() == {"plain", "daemon", "webhook"}
    node.make("drained", timeout=30, pods={"everything": True})
    assert node.pods() == {"daemon", "webhook"}


def test_a_pod_with_an_emptydir_on_disk_leaves_only_when_told(node):
    node.pod("checkpoints", SHARE, "Job", volumes=[{"name": "v", "emptyDir": {}}])
    node.pod("shm", SHARE, "Job", volumes=[{"name": "v", "emptyDir": {"medium": "Memory"}}])
    assert node.make("read")["pods_with_data"] == ["default/checkpoints"]
    with pytest.raises(UpgradeError, match=r"default/checkpoints \(its emptyDir would be lost"):
        node.make("drained")
    assert node.pods() == {"checkpoints"}
    node.make("drained", timeout=30, delete_emptydir_data=True)
    assert node.pods() == set()


def test_a_pod_stays_until_its_budget_allows_and_its_workload_is_waited_for(plane, node):
    labels = {"app": "served"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "c", "image": "none"}]}}
    selector = {"selector": {"matchLabels": labels}}
    plane.call(
        "POST", SETS, {"metadata": {"name": "served"}, "spec": {**selector, "replicas": 3, "template": template}}
    )
    plane.call("POST", BUDGETS, {"metadata": {"name": "served"}, "spec": {**selector, "minAvailable": 2}})
    node.pod("served", SHARE, "ReplicaSet")

    def report(ready):
        plane.call("PATCH", f"{SETS}/served/status", {"status": {"replicas": 3, "readyReplicas": ready}})
        budget = {"disruptionsAllowed": max(ready - 2, 0), "desiredHealthy": 2, "currentHealthy": ready}
        plane.call("PATCH", f"{BUDGETS}/served/status", {"status": {"observedGeneration": 1, **budget}})

    report(2)
    with pytest.raises(UpgradeError, match=r"default/served \(The disruption budget served needs 2"):
        node.make("drained", timeout=1)
    report(3)
    workloads = node.make("cordoned")["workloads"]
    node.make("drained", timeout=30)
    assert node.pods() == set()

    report(2)
    with pytest.raises(UpgradeError, match="ReplicaSet default/served has 2 of 3 pods ready"):
        node.make("recovered", workloads=workloads)

    # Beside a node that stays cordoned, the successor is waited for unless it fits nowhere.
    uid = plane.call("GET", f"{SETS}/served")["metadata"]["uid"]
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "served", "uid": uid, "controller": True}
    plane.call("POST", PODS, {"metadata": {"name": "next", "ownerReferences": [owner]}, "spec": template["spec"]})
    with pytest.raises(UpgradeError, match="2 of 3 pods ready"):
        node.make("recovered", workloads=workloads, cordoned=True)
    stuck = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    plane.call("PATCH", f"{PODS}/next/status", {"status": {"conditions": [stuck]}})
    node.make("recovered", workloads=workloads, cordoned=True)
    with pytest.raises(UpgradeError, match="2 of 3 pods ready"):
        node.make("recovered", workloads=workloads)
    plane.call("DELETE", f"{PODS}/next")

    report(3)
    node.make("recovered", workloads=workloads)
    plane.call("DELETE", f"{SETS}/served")
    node.make("recovered", workloads=workloads, cordoned=True)


def test_a_node_that_is_not_ready_and_an_api_server_that_is_away_are_named(plane, node):
    with pytest.raises(UpgradeError, match="not Ready"):
        node.make("ready")
    plane.call("PATCH", f"{node.path}/status", {"status": {"conditions": [{"type": "Ready", "status": "True"}]}})
    node.pod("plugin", {})
    plane.call("PATCH", f"{PODS}/plugin", {"metadata": {"labels": {"app.kubernetes.io/name": "gpuslice"}}})
    node.make("ready")
    plane.call("PATCH", f"{PODS}/plugin/status", {"status": {"conditions": [{"type": "Ready", "status": "False"}]}})
    with pytest.raises(UpgradeError, match="default/plugin is not Ready"):
        node.make("ready")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        node.config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UpgradeError, match=r"After 1 s.* does not answer"):
            node.make("ready", timeout=1)
