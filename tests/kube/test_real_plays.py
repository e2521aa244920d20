"""The notebook's pod and the GPU Operator's switch on a real API server. The test plays their controllers."""

import json
import os
import threading
from contextlib import contextmanager

import pytest

from lab.control_plane import control_plane
from lab.shell import LabError
from tests.host.test_roles import ansible
from tests.kube.test_real_role import define
from tests.kube.test_real_scheduler import Site

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

NOTEBOOK = "/apis/apps/v1/namespaces/gpuslice-notebooks/deployments/notebook-ada"
TOOLKIT = "nvidia.com/gpu.deploy.container-toolkit"


@pytest.fixture(scope="module")
def site(tmp_path_factory, node):
    """The GPU of node one has 1GiB free, and that of two 10GiB."""
    with control_plane(tmp_path_factory.mktemp("control-plane")) as plane:
        site = Site(plane, node)
        for name, gib in (("one", 39), ("two", 30)):
            site.node(name, shares=[(0, gib << 10, None)])
            metadata = {"annotations": {"gpuslice.io/inventory-host": name}, "labels": {TOOLKIT: "true"}}
            plane.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": metadata})
        yield site


def play(site, folder, hosts, tasks, **variables):
    usual = {"ansible_connection": "local", "ansible_python_interpreter": "{{ ansible_playbook_python }}"}
    usual["gpuslice_kubeconfig"] = json.loads(site.plane.kubeconfig.read_text())
    both = {"one": {}, "two": {}}
    (folder / "hosts.json").write_text(json.dumps({"gpu": {"hosts": both, "vars": usual}}))
    (folder / "play.yml").write_text(json.dumps([{"hosts": hosts, "gather_facts": False, "tasks": tasks}]))
    run = ansible("ansible-playbook", "-i", folder / "hosts.json", folder / "play.yml", "-e", json.dumps(variables))
    return " ".join(run.stdout.split())


def role(name, **more):
    return {"ansible.builtin.import_role": {"name": f"gpuslice.cluster.{name}", "rolespec_validate": False, **more}}


@contextmanager
def under_a_quota_of_4gib(site):
    def control():
        while not ended.wait(0.2):
            try:
                deployment = site.call("GET", NOTEBOOK)
            except LabError:
                continue
            fits = int(size(deployment).removesuffix("Gi")) <= 4
            status = dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas", "availableReplicas"), int(fits))
            failure = {"type": "ReplicaFailure", "status": "True", "message": "exceeded quota: gpus"}
            status.update(
                observedGeneration=deployment["metadata"]["generation"], conditions=None if fits else [failure]
            )
            site.call("PATCH", f"{NOTEBOOK}/status", {"status": status})

    ended = threading.Event()
    (thread := threading.Thread(target=control)).start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def size(deployment):
    return deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["gpuslice.io/memory"]


@pytest.mark.skipif(os.geteuid() != 0, reason="the role gives the folder to the notebook's user")
def test_a_notebook_finds_room_and_is_not_left_down_by_a_size_that_it_cannot_have(site, tmp_path):
    def notebook(memory):
        settings = {"user": "ada", "engine": "pod", "password": "correct horse", "compute": 0, "memory": memory}
        variables = {f"notebook_{name}": value for name, value in settings.items()}
        variables.update(_notebook_root=str(tmp_path / "notebooks"))
        return play(site, tmp_path, "one", [role("notebook")], **variables)

    with under_a_quota_of_4gib(site):
        assert "is at http://" in (output := notebook("3GiB")), output
        assert '"values": ["two"]' in json.dumps(site.call("GET", NOTEBOOK)["spec"])
        assert "the most free is 10GiB, on two" in (output := notebook("20GiB")), output
        assert site.call("GET", NOTEBOOK)["metadata"]["generation"] == 1
        assert "exceeded quota: gpus. It starts again with its former" in (output := notebook("5GiB")), output
        assert size(site.call("GET", NOTEBOOK)) == "3Gi"


def test_the_operators_toolkit_is_switched_off_and_its_namespace_is_known(site, tmp_path):
    define(site.plane, "nvidia.com", "ClusterPolicy", "clusterpolicies", "Cluster")
    policy = {"apiVersion": "nvidia.com/v1", "kind": "ClusterPolicy", "metadata": {"name": "cluster-policy"}}
    policy["status"] = {"namespace": "theirs"}
    site.call("POST", "/apis/nvidia.com/v1/clusterpolicies", policy)

    say = {
        "ansible.builtin.debug": {"msg": "{{ inventory_hostname }} exempts {{ _device_plugin_operator_namespaces[0] }}"}
    }
    output = play(site, tmp_path, "gpu", [role("device_plugin", tasks_from="operator"), say])
    assert "one exempts theirs" in output and "two exempts theirs" in output, output
    assert {node["metadata"]["labels"][TOOLKIT] for node in site.call("GET", "/api/v1/nodes")["items"]} == {"false"}
