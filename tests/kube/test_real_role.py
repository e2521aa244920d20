"""The role device_plugin against a real API server, whose nodes are only objects. No pod ever runs there."""

import json
import re

import pytest
from ansible_collections.gpuslice.cluster.plugins.action import gpu_visibility

from lab.control_plane import control_plane, free_port
from tests.host.test_roles import ansible

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

OURS = "/namespaces/gpuslice-system"
SECRET = f"/api/v1{OURS}/secrets/gpuslice-registry"
WEBHOOK = f"/apis/apps/v1{OURS}/deployments/gpuslice-webhook"
CLASS = "/apis/node.k8s.io/v1/runtimeclasses/nvidia"


def install(folder, kubeconfig, *options):
    def part(name, **keywords):
        role = {"name": "gpuslice.cluster.device_plugin", "tasks_from": name, "rolespec_validate": False}
        return {"ansible.builtin.import_role": role, **keywords}

    tasks = [part("read"), part("certificate", when="_device_plugin_stored.renew"), part("pull_secret")]
    tasks += [
        part("metrics_token"),
        part("install"),
        {"ansible.builtin.debug": {"msg": "unready {{ _device_plugin_unready | length }}"}},
    ]
    variables = {
        "gpuslice_kubeconfig": kubeconfig,
        "ansible_connection": "local",
        "ansible_python_interpreter": "{{ ansible_playbook_python }}",
        "registry_external": "registry.example.com",
        "device_plugin_timeout": 1,
        "_registry_our_image": {"reference": "registry.example.com/ours:1"},
        "_device_plugin_scheduler_image": {"reference": "registry.example.com/scheduler:1"},
    }
    (folder / "play.yml").write_text(json.dumps([{"hosts": "gpu", "gather_facts": False, "tasks": tasks}]))
    (folder / "hosts.json").write_text(json.dumps({"gpu": {"hosts": {"one": variables}}}))
    run = ansible("ansible-playbook", "-i", folder / "hosts.json", folder / "play.yml", *options)
    return " ".join(run.stdout.split())


def define(plane, group, kind, plural, scope):
    """Another project's kind of object, with any fields."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}}
    spec["versions"] = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    definition = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    plane.call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
    plane.until("the kind is served", lambda: plane.call("GET", f"/apis/{group}/v1")["resources"])


def test_a_second_run_changes_nothing_and_a_third_fixes_what_was_changed(tmp_path, node):
    with control_plane(tmp_path) as plane:
        one = node("one")
        del one["metadata"]["uid"], one["metadata"]["resourceVersion"]
        plane.call("POST", "/api/v1/nodes", one)
        kubeconfig = json.loads(plane.kubeconfig.read_text())
        assert "failed=0" in (output := install(tmp_path, kubeconfig)), output
        secret = plane.call("GET", SECRET)["data"]

        counts = dict.fromkeys(["replicas", "updatedReplicas", "readyReplicas", "availableReplicas"], 1)
        plane.call("PATCH", f"{WEBHOOK}/status", {"status": {"observedGeneration": 1, **counts}})
        output = install(tmp_path, kubeconfig)
        assert re.search("unready 2.* changed=0 unreachable=0 failed=0", output), output

        plane.call("DELETE", CLASS)
        plane.call("PATCH", SECRET, {"stringData": {".dockerconfigjson": "{}"}})
        plane.call("PATCH", WEBHOOK, {"spec": {"replicas": 0}})
        output = install(tmp_path, kubeconfig)
        assert re.search("unready 3.* changed=3 unreachable=0 failed=0", output), output
        assert plane.call("GET", SECRET)["data"] == secret
        assert plane.call("GET", WEBHOOK)["spec"]["replicas"] == 1
        assert plane.call("GET", CLASS)["handler"]


def test_a_check_names_each_missing_object_and_changed_field_and_changes_nothing(tmp_path, node):
    budget = f"/apis/policy/v1{OURS}/poddisruptionbudgets"
    with control_plane(tmp_path) as plane:
        one = node("one")
        del one["metadata"]["uid"], one["metadata"]["resourceVersion"]
        plane.call("POST", "/api/v1/nodes", one)
        kubeconfig = json.loads(plane.kubeconfig.read_text())
        install(tmp_path, kubeconfig)
        output = install(tmp_path, kubeconfig, "--check", "--diff")
        assert "changed=0 unreachable=0 failed=0" in output and "What differed" not in output, output

        webhook = plane.call("GET", WEBHOOK)
        webhook["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "77m"
        webhook = plane.call("PUT", WEBHOOK, webhook)
        plane.call("DELETE", f"{budget}/gpuslice-webhook")
        output = install(tmp_path, kubeconfig, "--check", "--diff")
        field = "spec.template.spec.containers[webhook].resources.requests.cpu"
        assert f'Deployment gpuslice-webhook: {field} is "77m", wanted "10m"' in output, output
        assert "PodDisruptionBudget gpuslice-webhook: missing" in output
        assert (output.count(", wanted "), output.count(": missing")) == (1, 1), output
        assert plane.call("GET", WEBHOOK) == webhook
        assert [each["metadata"]["name"] for each in plane.call("GET", budget)["items"]] == ["gpuslice-scheduler"]


def test_an_api_server_that_does_not_answer_is_named_with_the_setting(tmp_path):
    server = f"https://127.0.0.1:{free_port()}"
    kubeconfig = {
        "current-context": "a",
        "contexts": [{"name": "a", "context": {"cluster": "a"}}],
        "clusters": [{"name": "a", "cluster": {"server": server}}],
    }
    assert re.search(f"The API server at {server} failed .*gpuslice_kube_api_server", install(tmp_path, kubeconfig))


def test_verification_finds_a_hosts_node_by_its_cards_whatever_its_name(tmp_path, node):
    with control_plane(tmp_path) as plane:
        for name in ("one", "two"):
            made = node(name)
            del made["metadata"]["uid"], made["metadata"]["resourceVersion"]
            plane.call("POST", "/api/v1/nodes", made)
        plan = {"obstacle": "", "share": {}, "image": "none", "namespace": "default", "timeout": 1, "has_kubelet": True}
        found = [
            gpu_visibility._check_pod(str(plane.kubeconfig), {**plan, "hostname": name, "uuids": [card]}, [name])[0]
            for name, card in (("one", "one-0"), ("other", "two-0"), ("other", "none"))
        ]
        assert ["no node" in row.why for row in found] == [False, False, True]
        assert plane.call("GET", "/api/v1/pods")["items"] == []


def test_a_service_monitor_comes_with_its_kind_and_leads_to_the_plugins_port_and_token(tmp_path, node):
    with control_plane(tmp_path) as plane:
        one = node("one")
        del one["metadata"]["uid"], one["metadata"]["resourceVersion"]
        plane.call("POST", "/api/v1/nodes", one)
        define(plane, "monitoring.coreos.com", "ServiceMonitor", "servicemonitors", "Namespaced")
        output = install(tmp_path, json.loads(plane.kubeconfig.read_text()))
        assert "failed=0" in output and "unknown field" not in output, output

        spec = plane.call("GET", f"/apis/monitoring.coreos.com/v1{OURS}/servicemonitors/gpuslice-metrics")["spec"]
        selector = ",".join(map("=".join, spec["selector"]["matchLabels"].items()))
        [service] = plane.call("GET", f"/api/v1{OURS}/services?labelSelector={selector}")["items"]
        [endpoint], [port] = spec["endpoints"], service["spec"]["ports"]
        plugin = plane.call("GET", f"/apis/apps/v1{OURS}/daemonsets/gpuslice-device-plugin")["spec"]["template"]
        assert endpoint["port"] == port["name"]
        assert f"--port={port['targetPort']}" in plugin["spec"]["containers"][0]["command"]
        assert service["spec"]["selector"].items() <= plugin["metadata"]["labels"].items()
        token = endpoint["authorization"]["credentials"]
        assert plane.call("GET", f"/api/v1{OURS}/secrets/{token['name']}")["data"][token["key"]]
