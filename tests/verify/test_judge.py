from pathlib import Path

import pytest
import yaml
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify import judge
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.cards import MIB, Card, Host, Link
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.links import judge_fabric, judge_links
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.room import NAMESPACE, Share
from ansible_collections.gpuslice.cluster.plugins.module_utils._verify.rows import Check
from ansible_collections.gpuslice.cluster.plugins.plugin_utils._verify import pod as verify_pod

from gpuslice.kube.placement.cluster import Cluster, Node
from gpuslice.kube.pods import GpuPod
from gpuslice.kube.report import Report
from gpuslice.placement import Room
from gpuslice.request import Request

CHECK = Check("0", "check", "wanted")


def library(*uuids, mib=2048, **more):
    return {"cards": [{"uuid": uuid, "total_bytes": mib * MIB} for uuid in uuids], **more}


def memory(total=2048, free=1632, held=1632, refusal="CUDA_ERROR_OUT_OF_MEMORY", nvml=2048):
    sizes = {"total_bytes": total, "free_bytes": free, "held_bytes": held, "step_bytes": 8}
    report = {key: mib * MIB for key, mib in sizes.items()}
    return {**report, "refusal": refusal, "nvml": library("A", mib=nvml), "cuda": library("A")}


def assert_verdict(row, cause):
    assert row.verdict == ("failed" if cause else "ok")
    assert cause in row.why


@pytest.mark.parametrize(
    ("report", "cause"),
    [
        (memory(), ""),
        (memory(held=2056, refusal=None), "cap is ignored"),
        (memory(held=2056), "cap is ignored"),
        (memory(total=40000), "CUDA reports 40000 MiB"),
        (memory(nvml=40960), "NVML reports 40960 MiB"),
        (memory(held=1500), "ran out at 1500 MiB"),
        (memory(free=512, held=512), "ran out at 512 MiB"),
        (memory(refusal="CUDA_ERROR_UNKNOWN"), "CUDA_ERROR_UNKNOWN"),
        ({**memory(), "nvml": library(error="no library")}, "no library"),
    ],
)
def test_a_memory_cap_must_be_reported_usable_and_enforced(report, cause):
    assert_verdict(judge.judge_memory(CHECK, report, 2048), cause)


@pytest.mark.parametrize(
    ("full", "capped", "cause"),
    [
        ([450] * 4, [1200, 1500, 1500, 1500], ""),
        ([900, 450, 700, 800], [1200, 1500, 3000, 1400], ""),
        ([450] * 4, [450] * 4, "cap is ignored"),
        ([450] * 4, [5000, 450, 450, 5000], "cap is ignored"),
        ([450] * 4, [1000] * 4, "too much"),
        ([450] * 4, [3000] * 4, "too little"),
    ],
)
def test_a_compute_cap_survives_slow_rounds_but_not_a_wrong_ratio(full, capped, cause):
    assert_verdict(judge.judge_compute(CHECK, {"rounds_ns": full}, {"rounds_ns": capped}, 30, 6), cause)


@pytest.mark.parametrize(
    ("nvml", "cuda", "cause"),
    [
        (library("A"), library("A"), ""),
        (library("A", "B"), library("A"), "NVML shows A, B"),
        (library("A"), library("B"), "CUDA shows B"),
        (library("C"), library("C"), "NVML shows C"),
        (library(), library("A"), "NVML shows no GPU"),
        (library("A"), library(error="libcuda.so.1: missing"), "libcuda.so.1"),
        (library("A", mib=40960), library("A"), "NVML reports 40960 MiB"),
    ],
)
def test_a_container_must_see_one_granted_card_through_both_libraries(nvml, cuda, cause):
    assert_verdict(judge.judge_view(CHECK, {"nvml": nvml, "cuda": cuda}, ["A", "B"], 2048), cause)


def test_a_plain_container_must_see_no_card():
    assert_verdict(judge.judge_no_view(CHECK, {"nvml": library(error="absent"), "cuda": library()}), "")
    assert_verdict(judge.judge_no_view(CHECK, {"nvml": library(), "cuda": library("A")}), "sees A")


def test_a_card_that_cuda_does_not_show_on_the_host_fails(cards):
    report = {"nvml": library("GPU-0", "GPU-1"), "cuda": library("GPU-0")}
    assert [judge.judge_host_view(card, report).verdict for card in cards] == ["ok", "failed"]


def test_a_card_of_a_virtual_machine_has_no_row_and_damage_fails():
    host = Host((Card("a", driver="vfio-pci"), Card("b", index=0, uuid="B", damage="Replace it.")))
    assert [(row.card, row.why) for row in judge.judge_health(host)] == [("0", "Replace it.")]


def linked(index, peers, name="A100-PCIE", **more):
    kinds = {"cpu": "cpu", "switch": "switch", None: None}
    links = tuple(Link(number, bool(peer), kinds.get(peer, "card"), peer) for number, peer in enumerate(peers))
    return Card(f"bus{index}", index=index, uuid=f"GPU-{index}", name=name, links=links, **more)


@pytest.mark.parametrize(
    ("first", "second", "wanted", "verdicts"),
    [
        (["bus1", "bus1"], ["bus0", "bus0"], None, ["ok", "ok"]),
        (["bus1", None], ["bus0", None], None, ["failed", "failed"]),
        (["bus1", None], ["bus0", None], 1, ["ok", "ok"]),
        (["bus1", "bus1"], [None, None], None, ["failed", "failed"]),
        ([None, None], [None, None], None, []),
        ([None, None], [None, None], 2, ["failed", "failed"]),
        ([], [], None, []),
    ],
)
def test_links_must_be_up_where_they_are_wired(first, second, wanted, verdicts):
    host = Host((linked(0, first), linked(1, second)))
    assert [row.verdict for row in judge_links(host, wanted)] == verdicts


def test_socketed_cards_with_every_link_down_fail():
    host = Host(tuple(linked(index, [None, None], "A100-SXM4") for index in range(2)))
    assert [row.measured for row in judge_links(host, None) if row.why] == ["none up"] * 2


@pytest.mark.parametrize(
    ("fabric", "manager_runs", "cause"),
    [("ready", False, ""), ("in progress", True, "in progress"), (None, True, ""), (None, False, "no manager")],
)
def test_the_fabric_must_be_ready(fabric, manager_runs, cause):
    (row,) = judge_fabric(Host((linked(0, ["switch"], fabric=fabric),), switches=6), manager_runs)
    assert_verdict(row, cause)


def pod(state):
    return {"status": {"phase": "Pending", "containerStatuses": [{"name": "probe", "state": state}]}}


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        ({"status": {"phase": "Pending", "conditions": [{"message": "0/3 nodes fit"}]}}, "0/3 nodes fit"),
        ({"status": {"phase": "Pending"}}, "no scheduler took it"),
        (pod({"waiting": {"reason": "ImagePullBackOff"}}), "ImagePullBackOff"),
        (pod({"terminated": {"reason": "StartError", "message": "daemon is down"}}), "daemon is down"),
    ],
)
def test_a_pod_that_does_not_run_fails_with_the_clusters_reason(found, cause):
    assert_verdict(verify_pod.judge_pod(found, ["A"], Share(256)), cause)


def test_a_node_is_found_by_its_cards_before_its_name():
    named = {"metadata": {"name": "gpu1"}, "status": {}}
    reporting = {"metadata": {"name": "ip-10", "annotations": {"cards": '["GPU-0"]'}}, "status": {}}
    assert verify_pod.find_node([named, reporting], ["gpu1"], ["GPU-0"]) is reporting
    assert verify_pod.find_node([named, reporting], ["GPU1"], ["GPU-9"]) is named
    assert verify_pod.find_node([named, reporting], ["gpu2"], []) is None


@pytest.mark.parametrize(
    ("name", "up", "verdict"),
    [("H100 NVL", 12, "ok"), ("H100 PCIe", 12, "ok"), ("H100 NVL", 11, "failed"), ("H100 80GB HBM3", 12, "failed")],
)
def test_a_bridged_h100_needs_only_the_links_that_its_bridges_carry(name, up, verdict):
    pair = (linked(index, [f"bus{1 - index}"] * up + [None] * (18 - up), f"NVIDIA {name}") for index in range(2))
    assert [row.verdict for row in judge_links(Host(tuple(pair)), None)] == [verdict] * 2


def test_a_virtual_machine_without_the_switches_needs_no_fabric_manager():
    (row,) = judge_fabric(Host((linked(0, ["switch"]),)), manager_runs=False)
    assert row.verdict == "skipped"


@pytest.mark.parametrize(("switches", "verdict"), [(0, "skipped"), (6, "failed")])
@pytest.mark.parametrize("absent", [linked(2, [None, None], mig=True), Card("bus2", driver="vfio-pci")])
def test_links_to_a_card_that_has_nvlink_off_are_no_fault(absent, switches, verdict):
    host = Host((linked(0, ["bus1", None]), linked(1, ["bus0", None]), absent), switches=switches)
    assert [row.verdict for row in judge_links(host, None)[:2]] == [verdict] * 2


def test_a_pod_that_finds_the_node_full_is_skipped_but_not_one_that_finds_it_broken():
    card = Room.empty(0, "A", 4096, outside_memory_mib=4000)
    cluster = Cluster()
    cluster.set_node("full", Node(Report("mixed", (card,), frozenset(), (card,), ())))
    cluster.set_node("broken", Node(None, "The daemon does not answer."))
    asked = GpuPod("uid", "team", "name", "", {"probe": Request(memory_mib=256)}, {})
    by_node = cluster.reasons(asked, nodes := ["full", "broken", "unknown"])
    reasons = [*map(by_node.get, nodes), "0/3 are available: 1 Too many pods"]
    found = [{"status": {"phase": "Pending", "conditions": [{"message": reason}]}} for reason in reasons]
    verdicts = [verify_pod.judge_pod(each, ["A"], Share(256)).verdict for each in found]
    assert verdicts == ["skipped", "failed", "failed", "skipped"]


def test_the_pod_runs_in_the_namespace_that_we_make_and_that_allows_its_volume():
    role = Path(__file__).parents[2] / "roles/device_plugin"
    assert yaml.safe_load((role / "defaults/main.yml").read_text())["device_plugin_namespace"] == NAMESPACE
    assert "pod-security.kubernetes.io/enforce: privileged" in (role / "templates/access.yml.j2").read_text()
