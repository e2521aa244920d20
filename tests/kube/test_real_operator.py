"""A takeover and an uninstall under the real GPU Operator and DaemonSet controller. The test plays the kubelets."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._kube import client as kube_client
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._uninstall import api as uninstall_api
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._uninstall.cluster import Scope

from lab.control_plane import control_plane
from lab.shell import LabError
from tests.kube.test_real_plays import play, role
from tests.kube.test_real_scheduler import Site

SOURCE = Path(os.environ.get("GPUSLICE_LAB_OPERATOR", ""))
PODS = "/api/v1/namespaces/theirs/pods"
STAYING = {"nvidia-operator-validator", "gpu-feature-discovery", "nvidia-dcgm-exporter"}
ALL = {*STAYING, "nvidia-container-toolkit-daemonset", "nvidia-device-plugin-daemonset"}
DISCOVERED = {"pci-10de.present": "true", "system-os_release.ID": "ubuntu", "system-os_release.VERSION_ID": "22.04"}

pytestmark = [
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not SOURCE.name, reason="GPUSLICE_LAB_OPERATOR names no source folder with bin/gpu-operator"),
]


def add_node(plane, name):
    labels = {f"feature.node.kubernetes.io/{key}": value for key, value in DISCOVERED.items()}
    room = {"cpu": "8", "memory": "64Gi", "pods": "110", "nvidia.com/gpu": "1"}
    status = {"capacity": room, "allocatable": room, "nodeInfo": {"containerRuntimeVersion": "containerd://1.7.24"}}
    plane.call("POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status})


def start_operator(plane):
    assert plane.kubectl("create", "-f", str(SOURCE / "config/crd/bases")).returncode == 0
    assert plane.kubectl("wait", "--for=condition=Established", "crd", "--all").returncode == 0
    plane.call("POST", "/api/v1/namespaces", {"metadata": {"name": "theirs"}})
    image = {"repository": "registry.example.com", "image": "none", "version": "1"}
    spec = dict.fromkeys(("validator", "toolkit", "devicePlugin", "gfd", "dcgmExporter"), image)
    spec |= {part: {"enabled": False} for part in ("driver", "dcgm", "migManager", "nodeStatusExporter")}
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}}
    plane.call(
        "POST", "/apis/nvidia.com/v1/clusterpolicies", {**policy, "spec": {**spec, "operator": {}, "daemonsets": {}}}
    )
    # It wants its manifests in /opt, so it gets an /opt of its own.
    copy = f"cp -r {SOURCE}/assets/* {SOURCE}/manifests /opt/gpu-operator"
    own_opt = f'mount -t tmpfs none /opt; mkdir /opt/gpu-operator; {copy}; OPERATOR_NAMESPACE=theirs exec "$@"'
    access = f"--kubeconfig={plane.kubeconfig}"
    operator = [SOURCE / "bin/gpu-operator", access, "--metrics-bind-address=0", "--health-probe-bind-address=0"]
    plane.spawn("operator", ["unshare", "--map-root-user", "--mount", "sh", "-ec", own_opt, "sh"], operator)
    controllers = [plane.programs / "kube-controller-manager", access, "--secure-port=0", "--leader-elect=false"]
    plane.spawn("controllers", controllers, ["--controllers=daemonset"])
    plane.scheduler()


@pytest.fixture
def site(tmp_path, node):
    def kubelets():
        while not ended.wait(0.5):
            with suppress(LabError):  # a pod may go meanwhile
                for pod in plane.call("GET", PODS)["items"]:
                    path = f"{PODS}/{pod['metadata']['name']}"
                    if "deletionTimestamp" in pod["metadata"]:
                        plane.call("DELETE", f"{path}?gracePeriodSeconds=0")
                    elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
                        plane.call("PATCH", f"{path}/status", {"status": status})

    with control_plane(tmp_path) as plane:
        for name in ("one", "two"):
            add_node(plane, name)
        start_operator(plane)
        ended = threading.Event()
        (thread := threading.Thread(target=kubelets)).start()
        yield Site(plane, node)
        ended.set()
        thread.join()


def pods_on(site, node):
    found = site.call("GET", f"{PODS}?fieldSelector=spec.nodeName={node}")["items"]
    return {pod["metadata"]["labels"]["app"]: pod["metadata"]["uid"] for pod in found}


def test_only_its_plugin_and_toolkit_leave_a_node_that_is_taken_over_and_an_uninstall_brings_them_back(site, tmp_path):
    site.plane.until("the Operator's pods run", lambda: set(pods_on(site, "one")) == set(pods_on(site, "two")) == ALL)
    one, two = pods_on(site, "one"), pods_on(site, "two")

    (tmp_path / "host_vars").mkdir()
    (tmp_path / "host_vars/one.json").write_text(json.dumps({"gpuslice_device_plugin": "gpuslice"}))
    say = {"ansible.builtin.debug": {"msg": "exempt: {{ _device_plugin_operator_namespaces | join }}."}}
    first = {"block": [role("device_plugin", tasks_from=part) for part in ("read", "handover")], "run_once": True}
    tasks = [role("device_plugin", tasks_from="operator"), say, first]
    output = play(site, tmp_path, "gpu", tasks, registry_external="registry.example.com")
    assert "exempt: theirs." in output and "failed=1" not in output, output

    # A new node shows that the Operator has been over the nodes' labels since.
    add_node(site.plane, "three")
    site.plane.until("the new node has its pods", lambda: set(pods_on(site, "three")) == ALL)
    assert pods_on(site, "one") == {app: one[app] for app in STAYING}
    assert pods_on(site, "two") == two

    with kube_client.connected(str(site.plane.kubeconfig)) as client:
        cluster = uninstall_api.Cluster(client, Scope({"one": {}}, True, "gpuslice-system"), False, 30)
        cluster.withdraw()
        cluster.give_back()
    site.plane.until("its plugin and toolkit are back", lambda: set(pods_on(site, "one")) == ALL)
