import base64
import copy
import http.client
import json
import socket
import ssl
import subprocess
import threading

import pytest

from gpuslice import client
from gpuslice.kube import pods, report
from gpuslice.kube.web import MAX_BODY_BYTES, Server
from gpuslice.kube.webhook import admission
from gpuslice.request import Refusal

SHARE = {"gpuslice.io/memory": "2Gi"}
MARKS = [{"name": "GPUSLICE_POD", "value": "1"}, {"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]


def admitted(pod, **settings):
    pod = copy.deepcopy(pod)
    for change in admission.patch(pod, admission.Settings(**settings)):
        *parents, key = change["path"].split("/")[1:]
        place = pod
        for parent in parents:
            place = place[int(parent) if isinstance(place, list) else parent]
        place[key] = change["value"]
    return pod


def totals(pod):
    found = []
    for _, container in pods.containers(pod):
        limits = container["resources"].get("limits", {})
        assert limits == container["resources"].get("requests", {})
        found.append((limits.get("gpuslice.io/total-memory"), limits.get("gpuslice.io/total-compute")))
    return found


def review_of(pod):
    return {"apiVersion": "admission.k8s.io/v1", "request": {"uid": "7", "object": pod}}


def test_a_pod_without_cards_is_left_alone(pod):
    answer = admission.review(review_of(pod("a", {"cpu": "1"}, {"nvidia.com/gpu": "0"})))
    assert answer["response"] == {"uid": "7", "allowed": True}


def test_a_gpu_pod_is_routed_and_only_the_containers_that_ask_are_marked(pod):
    asked = pod("a", {}, SHARE, schedulerName="default-scheduler")
    asked["spec"]["initContainers"] = [{"name": "first", "resources": {"limits": SHARE}}]
    spec = admitted(asked)["spec"]
    assert spec["schedulerName"] == "gpuslice"
    assert [each.get("env") for each in spec["initContainers"] + spec["containers"]] == [MARKS, None, MARKS]


@pytest.mark.parametrize("spec", [{"schedulerName": "volcano"}, {"nodeName": "gpu1"}])
def test_a_pod_keeps_the_scheduler_or_node_that_it_names(pod, spec):
    result = admitted(pod("a", SHARE, **spec))["spec"]
    assert (result.get("schedulerName"), result["containers"][0]["env"]) == (spec.get("schedulerName"), MARKS)
    assert (result.get("nodeName"), totals({"spec": result})) == (spec.get("nodeName"), [("2048Mi", None)])


@pytest.mark.parametrize("spec", [{"schedulerName": "volcano"}, {"nodeName": "gpu1"}])
def test_a_share_that_we_do_not_place_can_run_only_on_a_node_that_caps_it(pod, spec):
    result = admitted(pod("a", SHARE, nodeSelector={"zone": "a", "gpuslice.io/node": "no"}, **spec))
    assert result["spec"]["nodeSelector"] == {"zone": "a", "gpuslice.io/node": "true"}


def test_a_hami_manifest_runs_without_hami(pod):
    limits = {"nvidia.com/gpu": "1", "nvidia.com/gpumem": "3k", "nvidia.com/priority": "1"}
    asked = pod("a", limits, schedulerName="hami-scheduler", runtimeClassName="nvidia")
    spec = admitted(asked)["spec"]
    assert (spec["schedulerName"], spec["runtimeClassName"]) == ("gpuslice", "nvidia")
    assert admitted(asked, replaced_schedulers=())["spec"]["schedulerName"] == "hami-scheduler"


def test_a_hami_manifest_without_cards_goes_to_the_default_scheduler_with_nothing_that_it_cannot_place(pod):
    spec = admitted(pod("a", {"nvidia.com/gpu": "0", "nvidia.com/gpumem": "3k"}, schedulerName="hami-scheduler"))[
        "spec"
    ]
    assert spec["schedulerName"] == "default-scheduler"
    assert spec["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "0"}


def test_alibabas_label_splits_the_memory_over_cards_for_good(pod):
    asked = pod("a", {"aliyun.com/gpu-mem": "8"}, {"cpu": "1"})
    asked["metadata"]["labels"] = {"aliyun.com/gpu-count": "4"}
    result = admitted(asked)
    assert admission.patch(result) == []
    result["metadata"]["labels"] = {"aliyun.com/gpu-count": "8"}
    request = pods.read(result).requests["c0"]
    assert (request.count, request.memory_mib, totals(result)) == (4, 2048, [("8192Mi", None), (None, None)])


@pytest.mark.parametrize(
    ("count", "more", "said"),
    [("0", {}, "Write 1 to 64"), ("two", {}, "Write 1 to 64"), ("2", {"gpuslice.io/gpu": "2"}, "Keep one of them")],
)
def test_a_wrong_count_in_alibabas_label_is_refused_with_the_fix(pod, count, more, said):
    asked = pod("a", {"aliyun.com/gpu-mem": "8", **more})
    asked["metadata"]["labels"] = {"aliyun.com/gpu-count": count}
    with pytest.raises(Refusal, match=said):
        admission.patch(asked)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"gpuslice.io/gpu": "2", "gpuslice.io/memory": "1.5Gi", "gpuslice.io/compute": "30"}, ("3072Mi", "60")),
        ({"aliyun.com/gpu-mem": "3", "aliyun.com/gpu-compute": "40"}, ("3072Mi", "40")),
        ({"daliqc.cn/gpu-memory": "2k"}, ("2000Mi", None)),
        ({"nvidia.com/gpu": "2", "nvidia.com/gpumem-percentage": "25", "nvidia.com/gpucores": "0"}, ("20000Mi", None)),
        ({"gpuslice.io/compute": "10"}, ("4000Mi", "10")),
        ({"gpuslice.io/gpu": "3"}, ("120000Mi", "300")),
    ],
)
@pytest.mark.parametrize("forged", [{}, {"gpuslice.io/total-memory": "0", "gpuslice.io/total-compute": "-500"}])
def test_every_dialect_is_charged_to_one_pair_of_resources_whatever_the_pod_claims(pod, limits, expected, forged):
    result = admitted(pod("a", {**limits, **forged}, forged), quota_card_mib=40000)
    assert totals(result) == [expected, (None, None)]
    assert admitted(result, quota_card_mib=40000) == result


def test_a_sidecars_share_is_charged_on_top_of_the_others(pod):
    asked = pod("a", {}, SHARE)
    del asked["spec"]["containers"][0]["resources"]
    sidecar = {"name": "side", "restartPolicy": "Always", "resources": {"limits": SHARE, "requests": SHARE}}
    asked["spec"]["initContainers"] = [sidecar]
    assert totals(admitted(asked)) == [(None, None), ("2048Mi", None), ("2048Mi", None)]


@pytest.mark.parametrize(("first", "charged"), [("1Gi", "2048Mi"), ("3Gi", "3072Mi")])
def test_an_init_container_is_charged_only_for_what_it_adds_to_the_share_that_it_runs_in(pod, first, charged):
    inits = [{**pod("", {"gpuslice.io/memory": first})["spec"]["containers"][0], "name": "first"}]
    assert totals(admitted(pod("a", SHARE, initContainers=inits))) == [(None, None), (charged, None)]


def test_a_pod_is_charged_before_it_has_a_name_and_whatever_status_it_comes_with(pod):
    asked = {**pod("a", SHARE), "metadata": {"generateName": "a-"}, "status": {"phase": "Succeeded"}}
    assert totals(admitted(asked)) == [("2048Mi", None)]


def test_a_marker_on_a_container_that_asks_for_nothing_is_removed(pod):
    asked = pod("a", SHARE, {})
    asked["spec"]["containers"][1]["env"] = MARKS[:1]
    assert admitted(asked)["spec"]["containers"][1]["env"] == []


@pytest.mark.parametrize("spec", [{}, {"nodeName": "gpu1"}])
def test_an_annotation_that_means_nothing_is_refused_with_the_fix(pod, spec):
    asked = pod("a", SHARE, **spec)
    asked["metadata"]["annotations"] = {"gpuslice.io/placement": "tight"}
    assert "binpack or spread" in admission.review(review_of(asked))["response"]["status"]["message"]


def test_a_tenants_own_marker_is_replaced_and_its_other_variables_stay(pod):
    asked = pod("a", SHARE)
    asked["spec"]["containers"][0]["env"] = [{"name": "GPUSLICE_POD", "value": "0"}, {"name": "A", "value": "b"}]
    assert admitted(asked)["spec"]["containers"][0]["env"] == [{"name": "A", "value": "b"}, *MARKS]


def test_a_count_of_shares_takes_no_slot_and_keeps_its_meaning(pod):
    asked = pod("a", {"nvidia.com/gpu": "2", "nvidia.com/gpumem": "3k"})
    result = admitted(asked)
    expected = {"gpuslice.io/gpu": "2", "nvidia.com/gpumem": "3k", "gpuslice.io/total-memory": "6000Mi"}
    assert result["spec"]["containers"][0]["resources"] == {"limits": expected, "requests": expected}
    request = pods.read(result).requests["c0"]
    assert (request.count, request.memory_mib) == (2, 3000)
    assert admission.patch(result) == []


def test_whole_cards_keep_their_slots_and_can_run_under_any_device_plugin(pod):
    result = admitted(pod("a", {"nvidia.com/gpu": "1"}))
    (container,) = result["spec"]["containers"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert ("env" in container, "nodeSelector" in result["spec"], pods.read(result).only_slots) == (False, False, True)


def test_a_refusal_names_the_container_and_the_fix(pod):
    response = admission.review(review_of(pod("a", {}, {"gpuslice.io/compute": "150"})))["response"]
    assert response["allowed"] is False
    assert response["status"]["message"].startswith("Container c1: gpuslice.io/compute: 150 is out of range")


def test_a_share_that_is_only_in_the_requests_is_refused_rather_than_dropped(pod):
    asked = pod("a", SHARE, SHARE)
    del asked["spec"]["containers"][1]["resources"]["limits"]
    with pytest.raises(Refusal, match=r"c1: gpuslice\.io/memory is only in its requests"):
        admission.patch(asked)


def test_a_pod_has_a_limited_number_of_gpu_containers(pod):
    assert admission.patch(pod("a", *[SHARE] * pods.MAX_CONTAINERS, {}))
    with pytest.raises(Refusal, match="at most 32"):
        admission.patch(pod("a", *[SHARE] * (pods.MAX_CONTAINERS + 1)))


def test_no_annotation_makes_a_nodes_pods_too_many_bytes_for_its_daemon(pod):
    asked = pod("a", *[SHARE] * pods.MAX_CONTAINERS, nodeName="n")
    names = ",".join(["\U0001f600" * 96] * 64)
    asked["metadata"]["annotations"] = {"gpuslice.io/model": names, "nvidia.com/nouse-gpuuuid": names}
    with pytest.raises(Refusal, match="Name fewer"):
        admission.patch(asked)
    edited_later = [pods.read(asked)] * 110
    assert len(json.dumps(report.for_daemon(edited_later))) < client.MAX_LINE_BYTES


@pytest.fixture
def webhook(tmp_path):
    key, certificate = tmp_path / "tls.key", tmp_path / "tls.crt"
    make = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(certificate, key)
    with Server(("127.0.0.1", 0), {"/pods": admission.review}, tls=tls) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        trust = ssl.create_default_context(cafile=certificate)
        connection = http.client.HTTPSConnection(*server.server_address, context=trust, timeout=30)
        yield connection
        connection.close()
        server.shutdown()


def test_the_webhook_answers_over_tls_while_another_peer_is_silent(webhook, pod):
    with socket.create_connection((webhook.host, webhook.port)):
        webhook.request("POST", "/pods?timeout=10s", json.dumps(review_of(pod("a", SHARE))))
        response = json.load(webhook.getresponse())["response"]
    assert json.loads(base64.b64decode(response["patch"])) == admission.patch(pod("a", SHARE)) != []


@pytest.mark.parametrize(("keep_seconds", "closes"), [(3600, False), (0, True)])
def test_an_old_connection_ends_with_a_whole_answer_so_that_its_caller_can_move_to_another_pod(keep_seconds, closes):
    with Server(("127.0.0.1", 0), {"/echo": dict}, keep_seconds=keep_seconds) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        connection = http.client.HTTPConnection(*server.server_address, timeout=30)
        connection.request("POST", "/echo", '{"a": 1}')
        response = connection.getresponse()
        found = response.will_close, json.load(response)
        connection.close()
        server.shutdown()
    assert found == (closes, {"a": 1})


@pytest.mark.parametrize(("body", "length", "status"), [("{", 1, 400), ("[]", 2, 400), ("", MAX_BODY_BYTES + 1, 413)])
def test_a_bad_body_is_refused_and_the_webhook_goes_on(webhook, body, length, status):
    webhook.request("POST", "/pods", body, {"Content-Length": str(length)})
    assert webhook.getresponse().status == status
    webhook.request("GET", "/readyz")
    assert webhook.getresponse().status == 200
