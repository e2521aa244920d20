import base64
from datetime import UTC, datetime, timedelta

import pytest
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._kube import nodes as kube_nodes
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._kube import plan as kube
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from gpuslice.request import Refusal

OURS, NVIDIAS = "gpuslice.io/node", kube_nodes.NVIDIA_LABEL


def kubeconfig(server, **user):
    return {
        "apiVersion": "v1",
        "current-context": "default",
        "contexts": [{"name": "default", "context": {"cluster": "kubernetes", "user": "default"}}],
        "clusters": [{"name": "other", "cluster": {}}, {"name": "kubernetes", "cluster": {"server": server}}],
        "users": [{"name": "default", "user": user or {"token": "secret"}}],
    }


@pytest.mark.parametrize(
    ("written", "address", "chosen", "expected"),
    [
        ("https://lb.example:6443", "cp1", "", "https://lb.example:6443"),
        ("https://127.0.0.1:6443", "cp1", "", "https://cp1:6443"),
        ("https://localhost:6443", "fd00::1", "", "https://[fd00::1]:6443"),
        ("https://127.0.0.1:6443", "cp1", "https://tunnel:1", "https://tunnel:1"),
    ],
)
def test_the_controller_gets_a_server_that_it_can_reach(written, address, chosen, expected):
    assert (
        kube.controller_kubeconfig(kubeconfig(written), address, chosen)["clusters"][0]["cluster"]["server"] == expected
    )


def test_the_kubeconfig_holds_no_word_that_ansible_would_blank_out_of_results():
    text = str(kube.controller_kubeconfig(kubeconfig("https://127.0.0.1:6443"), "cp1"))
    assert [word for word in ("'v1'", "'default'", "'kubernetes'") if word in text] == []


@pytest.mark.parametrize("config", [None, {}, kubeconfig("https://a", **{"client-key": "/root/key"})])
def test_a_kubeconfig_that_cannot_travel_is_refused_with_the_setting(config):
    with pytest.raises(Refusal, match="gpuslice_kubeconfig_paths"):
        kube.controller_kubeconfig(config, "cp1")


@pytest.mark.parametrize(
    ("version", "expected"),
    [("v1.34.3", ("v1.34.3", "v1", True)), ("v1.23.17+k3s1", ("v1.23.17", "v1beta3", False))],
)
def test_the_scheduler_and_the_webhook_follow_the_servers_version(version, expected):
    release = kube.release(version)
    assert (release["tag"], release["scheduler_api"], release["match_conditions"]) == expected


def test_a_server_that_is_too_old_is_refused():
    with pytest.raises(Refusal, match=r"v1\.17\.9.*1\.18 or later"):
        kube.release("v1.17.9")


def member(name, address="", host=None):
    metadata = {"name": name, "labels": {"gpuslice.io/mode": "whole"}}
    if host:
        metadata["labels"]["gpuslice.io/node"] = "true"
        metadata["annotations"] = {"gpuslice.io/inventory-host": host}
    return {"metadata": metadata, "status": {"addresses": [{"address": address or name}]}}


@pytest.mark.parametrize(
    ("host", "variables"),
    [
        ("b.example.com", {}),
        ("B", {}),
        ("alias", {"ansible_host": "10.0.0.2"}),
        ("alias", {"ansible_ssh_host": "10.0.0.2"}),
        ("a", {"gpuslice_host": {"hostname": "B"}}),
        ("a", {"device_plugin_node_name": "b.example.com"}),
    ],
)
def test_a_host_is_found_among_the_nodes_under_another_name(host, variables):
    nodes = [member("a", "10.0.0.1"), member("b.example.com", "10.0.0.2")]
    assert kube_nodes.plan(nodes, [host], {host: variables}, [host])["nodes"] == ["b.example.com"]


def test_only_nodes_that_joined_are_patched_and_one_that_left_the_inventory_is_named_and_keeps_its_plugin():
    nodes = [member("kept", host="alias"), member("new"), member("left", host="left"), member("cpu")]
    hosts = {"alias": {}, "new": {}, "docker-only": {}}
    plan = kube_nodes.plan(nodes, list(hosts), hosts, hosts)
    labels = {patch["metadata"]["name"]: patch["metadata"]["labels"] for patch in plan["patches"]}
    assert labels == {"new": {OURS: "true", NVIDIAS: None}}
    assert (plan["outside"], plan["strays"], "left" in plan["nodes"]) == (["docker-only"], ["left"], True)


@pytest.mark.parametrize("hosts", [{"x": {}}, {"a": {"device_plugin_node_name": "z"}}, {"a": {}, "a.example": {}}])
def test_hosts_that_match_no_node_or_the_same_one_are_refused_with_the_setting(hosts):
    with pytest.raises(Refusal, match="device_plugin_node_name"):
        kube_nodes.plan([member("a")], list(hosts), hosts, hosts)


def test_a_failed_wait_names_the_cause_for_each_pod_and_node(node):
    def pod(name, **status):
        return {"kind": "Pod", "metadata": {"name": name}, "status": status}

    pulling = {"name": "plugin", "ready": False, "state": {"waiting": {"reason": "ErrImagePull", "message": "refused"}}}
    silent = node("silent")
    del silent["metadata"]["annotations"]
    objects = [
        pod("fine", phase="Running", containerStatuses=[{"ready": True}]),
        pod("pulling", containerStatuses=[pulling]),
        pod("waiting", conditions=[{"type": "PodScheduled", "status": "False", "message": "Insufficient cpu"}]),
        node("fine"),
        silent,
    ]
    assert kube.problems(objects) == [
        "Pod pulling: plugin is not ready: ErrImagePull refused",
        "Pod waiting: Insufficient cpu",
        "Node silent: Its device plugin has not reported yet.",
    ]


def planned(found, choice, labels=(), active=True):
    node = member("a")
    node["metadata"]["labels"].update(dict.fromkeys(labels, "true"))
    variables = {"gpuslice_host": {"kubelet": {"plugin": found}}, "gpuslice_device_plugin": choice}
    plan = kube_nodes.plan([node], ["a"], {"a": variables}, ["a"] if active else [])
    return {key for key in ("nodes", "nvidia", "installs", "taken", "given") if plan[key]}


@pytest.mark.parametrize(
    ("found", "choice", "labels", "expected"),
    [
        (None, "auto", [], {"nodes"}),
        ("nvidia", "auto", [], {"nvidia"}),
        ("nvidia", "nvidia", [], {"nvidia"}),
        ("nvidia", "auto", [NVIDIAS], {"nvidia", "installs"}),
        ("nvidia", "gpuslice", [], {"nodes", "taken"}),
        ("gpuslice", "gpuslice", [OURS], {"nodes"}),
        (None, "nvidia", [], {"nvidia", "installs"}),
        ("gpuslice", "nvidia", [OURS], {"nvidia", "installs", "given"}),
    ],
)
def test_a_node_changes_its_plugin_only_when_asked_and_never_gets_two(found, choice, labels, expected):
    assert planned(found, choice, labels) == expected


def test_the_node_of_a_host_that_failed_keeps_its_plugin():
    assert planned("nvidia", "gpuslice", active=False) == {"nvidia"}
    assert planned("gpuslice", "nvidia", [OURS], active=False) == {"nodes"}


def test_a_node_outside_the_run_gets_no_label_and_is_not_waited_for():
    nodes = [member("old", host="old"), member("bare"), member("new"), member("left", host="left")]
    hosts = {"old": {}, "bare": {}, "new": {}}
    plan = kube_nodes.plan(nodes, list(hosts), hosts, ["new"])
    assert [patch["metadata"]["name"] for patch in plan["patches"]] == ["new"]
    assert (plan["nodes"], plan["own"]) == (["old", "new", "left"], {"new": "device-plugin"})


@pytest.mark.parametrize(
    ("control_plane", "chosen", "active", "expected"),
    [
        (["cp"], ["a", "cp"], ["a", "cp"], "cp"),
        (["cp"], ["a", "cp"], ["a"], "cp"),  # it has failed, and so nobody speaks
        (["cp"], ["a", "b"], ["b"], "b"),
        ([], ["a"], ["a"], ""),
    ],
)
def test_another_host_speaks_to_the_cluster_only_for_a_control_plane_outside_the_limit(
    control_plane, chosen, active, expected
):
    assert kube_nodes.speaker({"kube_control_plane": control_plane}, chosen, active) == expected


def test_a_node_is_served_only_by_its_own_plugins_ready_pod():
    def pod(node, part, ready):
        metadata = {"labels": {"app.kubernetes.io/component": part}}
        return {
            "metadata": metadata,
            "spec": {"nodeName": node},
            "status": {"conditions": [{"type": "Ready", "status": ready}]},
        }

    pods = [pod("a", "device-plugin", "True"), pod("b", "device-plugin", "False"), pod("c", "webhook", "True")]
    assert kube_nodes.unserved(pods, dict.fromkeys("abcd", "device-plugin")) == ["b", "c", "d"]


def test_a_node_whose_handover_was_cut_short_still_gets_nvidias_plugin():
    variables = {"gpuslice_host": {"kubelet": {"plugin": "gpuslice"}}, "gpuslice_device_plugin": "nvidia"}
    [stop] = kube_nodes.plan([member("a", host="a")], ["a"], {"a": variables}, ["a"])["stops"]
    # Without our marker, the kubelet's checkpoint makes the node look like NVIDIA's.
    assert "installs" in planned(
        "nvidia", "nvidia", [key for key, value in stop["metadata"]["labels"].items() if value]
    )


def test_without_facts_a_node_that_advertises_cards_is_not_taken_over():
    node = member("a")
    node["status"]["capacity"] = {"nvidia.com/gpu": "8"}
    assert kube_nodes.plan([node], ["a"], {"a": {}}, [])["nvidia"] == ["a"]


@pytest.mark.parametrize(("taint", "replicas"), [(kube_nodes.CONTROL_PLANE[0], 2), ("dedicated", 1)])
def test_there_are_two_replicas_only_where_two_nodes_take_them(taint, replicas):
    control_plane = {**member("cp"), "spec": {"taints": [{"key": taint, "effect": "NoSchedule"}]}}
    control_plane["metadata"]["labels"][kube_nodes.CONTROL_PLANE[0]] = ""
    nodes = [control_plane, member("a"), member("cannot-pull")]
    assert kube_nodes.plan(nodes, ["a"], {"a": {}}, ["a"])["replicas"] == replicas


def test_a_sites_own_taint_can_be_tolerated():
    nodes = [{**member(name), "spec": {"taints": [{"key": "team", "effect": "NoSchedule"}]}} for name in "ab"]
    hosts, toleration = {"a": {}, "b": {}}, {"key": "team", "operator": "Exists"}
    plan = kube_nodes.plan(nodes, list(hosts), hosts, hosts, [toleration])
    assert (plan["replicas"], plan["tolerations"][-1]) == (2, toleration)


def test_the_operators_toolkit_is_switched_off_only_on_the_nodes_that_are_taken_over():
    nodes = [member(name) for name in ("taken", "kept", "failed")]
    for each in nodes:
        each["metadata"]["labels"][kube_nodes.TOOLKIT_LABEL] = "true"
    theirs = {"gpuslice_host": {"kubelet": {"plugin": "nvidia"}}}
    hosts = {name: {**theirs, "gpuslice_device_plugin": "gpuslice"} for name in ("taken", "failed")} | {"kept": theirs}
    [patch] = kube_nodes.toolkit_plan(nodes, list(hosts), hosts, ["taken", "kept"])["patches"]
    marks = {"labels": {kube_nodes.TOOLKIT_LABEL: "false"}, "annotations": {kube_nodes.HOST_ANNOTATION: "taken"}}
    assert patch["metadata"] == {"name": "taken", **marks}


def plugin_pod(image, node="a", path="/var/lib/kubelet/device-plugins/", owner="set"):
    spec = {"nodeName": node, "containers": [{"image": image}], "volumes": [{"hostPath": {"path": path}}]}
    return {"metadata": {"name": "p", "namespace": "n", "ownerReferences": [{"uid": owner}]}, "spec": spec}


def test_only_nvidias_plugin_on_a_node_that_is_taken_over_is_stopped():
    image = "nvcr.io/nvidia/k8s-device-plugin:v0.20.0"
    others = [plugin_pod(image, node="b"), plugin_pod(image, path="/sys"), plugin_pod("rdma-shared-device-plugin")]
    assert kube_nodes.leaving_pods([*others, plugin_pod(image)], {"taken": ["a"], "given": {}}) == [plugin_pod(image)]


def test_its_daemon_set_keeps_its_own_affinity_and_is_patched_once():
    def patches(**spec):
        daemon_set = {"metadata": {"uid": "set", "name": "d", "namespace": "n"}, "spec": {"template": {"spec": spec}}}
        return kube_nodes.switch_patches([plugin_pod("image")], [daemon_set])

    key = "requiredDuringSchedulingIgnoredDuringExecution"
    terms = [{"matchExpressions": [{"key": name, "operator": "Exists"}]} for name in ("one", "two")]
    [patch] = patches(affinity={"nodeAffinity": {key: {"nodeSelectorTerms": terms}}})
    spec = patch["spec"]["template"]["spec"]
    keys = [
        [rule["key"] for rule in term["matchExpressions"]]
        for term in spec["affinity"]["nodeAffinity"][key]["nodeSelectorTerms"]
    ]
    assert keys == [["one", kube_nodes.SWITCH_LABEL], ["two", kube_nodes.SWITCH_LABEL]]
    assert patches(**spec) == patches(nodeSelector={kube_nodes.SWITCH_LABEL: "true"}) == []
    with pytest.raises(Refusal, match="n/p on a is no DaemonSet's"):
        kube_nodes.switch_patches([plugin_pod("image")], [])


def test_a_scheduler_image_of_another_minor_version_is_refused():
    assert kube.scheduler_image("v1.30.2", "r/s", "") == "r/s:v1.30.2"
    assert kube.scheduler_image("v1.30.2", "r/s", "own:5000/s:v1.30.9-fips") == "own:5000/s:v1.30.9-fips"
    with pytest.raises(Refusal, match=r"v1\.29\.0.*v1\.30\.2"):
        kube.scheduler_image("v1.30.2", "r/s", "own:5000/s:v1.29.0")


def secret(days_left):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=webhook")
    ends = datetime.now(UTC) + timedelta(days=days_left)
    made = x509.CertificateBuilder(name, name, key.public_key(), 1, ends - timedelta(days=90), ends)
    text = made.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM)
    return {"data": dict.fromkeys(("tls.crt", "ca.crt"), base64.b64encode(text).decode())}


@pytest.mark.parametrize(("days_left", "renew"), [(31, False), (29, True), (-1, True)])
def test_a_certificate_is_renewed_in_the_last_third_of_its_life(days_left, renew):
    assert kube.trusted_certificates([secret(days_left)], 90)["renew"] == renew


@pytest.mark.parametrize("secrets", [[], [{}], [{"data": {"tls.crt": "bm9uc2Vuc2U="}}]])
def test_a_missing_or_damaged_certificate_is_made_anew(secrets):
    assert kube.trusted_certificates(secrets, 90) == {"serving": "", "trusted": "", "renew": True}
