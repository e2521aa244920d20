"""Priority, spill and refused allocations."""

import pytest

from gpuslice.kube import pods
from gpuslice.kube.device_plugin.news import REFUSAL_SECONDS, News
from gpuslice.kube.webhook import admission
from gpuslice.request import Refusal
from tests.kube.test_cluster import WHOLE, cluster_of, memory
from tests.kube.test_webhook import admitted

CAPPED = {**memory(2), "gpuslice.io/compute": "30"}


def asking(pod, **annotations):
    pod["metadata"]["annotations"] = {f"gpuslice.io/{name}": value for name, value in annotations.items()}
    return pod


def test_the_annotations_are_for_each_share_of_the_pod_and_not_for_its_whole_gpus(pod):
    requests = pods.read(asking(pod("a", CAPPED, WHOLE), priority="High", spill="16Gi")).requests
    assert [(each.priority, each.spill_mib) for each in requests.values()] == [("high", 16384), ("normal", 0)]


@pytest.mark.parametrize(
    ("limits", "number", "expected"),
    [(CAPPED, 0, "high"), (CAPPED, 1, "normal"), (memory(2), 2, "low"), (memory(2), 0, "normal"), (WHOLE, 2, "normal")],
)
def test_hamis_priority_counts_where_it_can_and_ours_wins(pod, limits, number, expected):
    asked = pod("a", {**limits, "nvidia.com/priority": str(number)})
    assert pods.read(admitted(asked)).requests["c0"].priority == expected
    assert pods.read(admitted(asking(asked, priority="normal"))).requests["c0"].priority == "normal"


@pytest.mark.parametrize("spec", [{}, {"nodeName": "n"}])
@pytest.mark.parametrize(
    ("limits", "annotations", "said"),
    [
        (memory(2), {"priority": "high"}, "needs a compute cap"),
        (CAPPED, {"priority": "0"}, "Write one of high, normal, low"),
        (CAPPED, {"priorty": "low"}, "Did you mean gpuslice.io/priority"),
        (CAPPED, {"spill": "16"}, "with its unit"),
        (WHOLE, {"spill": "16Gi"}, "works only for a share"),
        ({**CAPPED, "memory": "8Gi"}, {"spill": "16Gi"}, "Raise that limit by the spill"),
    ],
)
def test_what_could_never_work_is_refused_when_the_pod_is_made(pod, spec, limits, annotations, said):
    with pytest.raises(Refusal, match=said):
        admission.patch(asking(pod("a", limits, **spec), **annotations))


def test_an_annotation_that_is_spoilt_later_does_not_take_a_pod_out_of_the_books(pod):
    assert pods.read(asking(pod("a", CAPPED, nodeName="n"), spill="much")).requests["c0"].memory_mib == 2048


def test_a_low_pod_without_a_compute_cap_joins_capped_pods_and_keeps_none_out(node, pod):
    cluster = cluster_of(node("n", cards=1))
    cluster.reserve(pods.read(pod("a", CAPPED)), "n")
    assert not cluster.rate(pods.read(pod("b", memory(2))), ["n"])
    low = pods.read(asking(pod("b", memory(2)), priority="low"))
    assert cluster.rate(low, ["n"]) and cluster.reserve(low, "n")
    assert cluster.rate(pods.read(pod("c", CAPPED)), ["n"])


def test_a_pod_waits_for_a_node_whose_host_has_memory_left_for_its_spill(node, pod):
    cluster = cluster_of(node("n"))
    first, second = (pods.read(asking(pod(name, memory(2)), spill="20Gi")) for name in "ab")
    cluster.reserve(first, "n")
    assert not cluster.rate(second, ["n"])
    assert "12GiB of the host's memory is left for spill" in cluster.reasons(second, ["n"])["n"]
    cluster.release(first.uid)
    assert cluster.rate(second, ["n"])


def test_a_pod_is_told_of_refused_allocations_at_once_and_then_rarely(pod):
    news, running = News("n"), {"uid-a": pods.read(pod("a", CAPPED))}

    def told(count, now):
        share = {"id": "a", "card": "x", "pod": {"uid": "uid-a", "container": "c0"}, "memory_mib": 2048}
        return [event.message for event in news.of_refusals([{**share, "refused_allocations": count}], running, now)]

    assert told(0, 0) == []
    assert "refused 1 allocation(s) of GPU memory beyond its cap of 2GiB" in told(1, 1)[0]
    later = 1 + REFUSAL_SECONDS
    assert [len(told(*each)) for each in ((9, 2), (9, later), (9, 2 * later), (0, 2 * later), (9, 3 * later))] == [
        0,
        1,
        0,
        0,
        1,
    ]
