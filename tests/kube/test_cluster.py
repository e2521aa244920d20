import pytest

from benchmarks import fleet
from gpuslice.kube import pods, report
from gpuslice.kube.placement.cluster import MAX_TRIALS, Cluster, read_node, slots_of
from gpuslice.kube.placement.offers import TOP_SCORE, scores
from gpuslice.request import Refusal

WHOLE = {"nvidia.com/gpu": "1"}


def memory(gib):
    return {"gpuslice.io/memory": f"{gib}Gi"}


def cluster_of(*nodes, placement="binpack"):
    cluster = Cluster(placement)
    for node in nodes:
        cluster.set_node(node["metadata"]["name"], read_node(node))
        cluster.set_slots(node["metadata"]["name"], slots_of(node))
    return cluster


def free_gib(cluster, name="n"):
    return [room.free_memory_mib / 1024 for room in cluster.rooms(name)]


def test_shares_pack_onto_one_card_and_a_whole_card_is_the_other(node, pod):
    cluster = cluster_of(node("n"))
    asked = [pod("a", memory(20)), pod("b", memory(20)), pod("c", WHOLE)]
    assert [cluster.reserve(pods.read(each), "n")["c0"][0].card for each in asked] == ["n-0", "n-0", "n-1"]
    with pytest.raises(Refusal, match="No GPU has room"):
        cluster.reserve(pods.read(pod("d", memory(1))), "n")


def test_all_memory_of_eight_large_cards_can_be_granted_to_the_mib(node, pod):
    cluster = cluster_of(node("n", cards=8, memory_mib=98304))
    for number, mib in enumerate([98303] * 8 + [1] * 8):
        cluster.reserve(pods.read(pod(number, {"nvidia.com/gpumem": mib})), "n")
    assert free_gib(cluster) == [0] * 8


def test_a_pod_counts_once_before_and_after_the_node_reports_it(node, pod):
    cluster = cluster_of(node("n"))
    cluster.reserve(pods.read(pod("a", memory(30))), "n")
    assert free_gib(cluster) == [10, 40]
    cluster.set_node("n", read_node(node("n", shares=[(1, 30720, "a")])))  # the daemon moved it
    assert free_gib(cluster) == [40, 10]


def test_a_deleted_pod_holds_its_room_until_the_node_gives_it_back(node, pod):
    cluster = cluster_of(node("n", shares=[(0, 30720, "a")]))
    cluster.set_pod("uid-a", pods.read(pod("a", memory(30), nodeName="n")))
    cluster.set_pod("uid-a", None)
    assert free_gib(cluster) == [10, 40]


def test_a_pod_that_another_scheduler_bound_takes_room_at_once(node, pod):
    cluster = cluster_of(node("n"))
    cluster.set_pod("uid-a", pods.read(pod("a", WHOLE, nodeName="n")))
    cluster.release("uid-a")
    assert free_gib(cluster) == [0, 40]


def test_news_of_the_unbound_pod_does_not_undo_its_reservation(node, pod):
    cluster, asked = cluster_of(node("n")), pods.read(pod("a", memory(30)))
    cluster.reserve(asked, "n")
    cluster.set_pod("uid-a", asked)
    assert free_gib(cluster) == [10, 40]


def test_containers_are_placed_largest_first_and_all_or_none(node, pod):
    cluster = cluster_of(node("n", shares=[(0, 30720, None), (1, 27648, None)]))
    with pytest.raises(Refusal):
        cluster.reserve(pods.read(pod("a", memory(12), memory(12))), "n")
    cluster.reserve(pods.read(pod("b", memory(6), memory(7), memory(10))), "n")
    assert free_gib(cluster) == [0, 0]


def test_full_nodes_share_one_reason_that_names_the_roomiest(node, pod):
    cluster = cluster_of(node("m", 1, shares=[(0, 35840, None)]), node("n", 1, shares=[(0, 28672, None)]))
    reasons = cluster.reasons(pods.read(pod("a", memory(30))), ["m", "n", "cpu"])
    assert reasons["m"] == reasons["n"]
    assert reasons["n"].endswith("needs 30GiB on one GPU; the most free is 12GiB, on n")
    assert "no GPUs" in reasons["cpu"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "has not reported yet"),
        ("[1", "unreadable"),
        ('{"version":1,"cards":[{}]}', "unreadable"),
        ('{"version":2}', "version 2"),
        (report.write_error("The daemon does not answer."), "The daemon does not answer"),
    ],
)
def test_a_node_without_a_usable_report_takes_nothing_and_says_why(node, pod, text, said):
    broken = node("n")
    broken["metadata"]["annotations"]["gpuslice.io/report"] = text
    assert said in cluster_of(broken).reasons(pods.read(pod("a", WHOLE)), ["n"])["n"]


def test_a_ledger_too_large_for_an_annotation_is_reported_as_such(node):
    assert "more than a report" in read_node(node("n", shares=[(0, 1, None)] * 4000)).problem


def test_a_node_without_slots_takes_a_share_only_while_its_plugins_pod_is_ready(node, pod):
    shared, asked = node("n", cards=1, shares=[(0, 1024, "a")]), pods.read(pod("b", memory(1)))
    shared["status"]["allocatable"]["nvidia.com/gpu"] = "0"
    cluster = cluster_of(shared)
    cluster.set_plugin("uid-plugin", "n")
    assert list(cluster.rate(asked, ["n"])) == ["n"]
    cluster.set_plugin("uid-plugin", "")
    assert not cluster.rate(asked, ["n"])
    assert "not registered" in cluster.reasons(asked, ["n"])["n"]


def test_a_whole_gpu_waits_until_the_kubelet_has_a_slot_for_it(node, pod):
    cluster, asked = cluster_of(node("n")), pods.read(pod("b", WHOLE))
    cluster.set_slots("n", 1)
    cluster.set_pod("uid-a", pods.read(pod("a", WHOLE, nodeName="n")))
    assert (cluster.rate(asked, ["n"]), cluster.reasons(asked, ["n"])) == ({}, {"n": "Insufficient nvidia.com/gpu"})
    cluster.set_slots("n", 2)
    assert cluster.reserve(asked, "n")


def test_a_node_that_still_lists_a_removed_plugins_name_gets_no_pod_that_its_kubelet_would_fail(node, pod):
    old = node("n")
    old["status"]["allocatable"]["aliyun.com/gpu-mem"] = "0"
    cluster, asked = cluster_of(old), pods.read(pod("a", {"aliyun.com/gpu-mem": "2"}))
    assert not cluster.rate(asked, ["n"]) and cluster.rate(pods.read(pod("b", memory(2))), ["n"])
    assert "still list aliyun.com/gpu-mem" in cluster.reasons(asked, ["n"])["n"]


def test_a_pod_larger_than_every_gpu_is_not_told_to_wait_for_room(node, pod):
    reason = cluster_of(node("n")).reasons(pods.read(pod("a", memory(500))), ["n"])["n"]
    assert reason.endswith("no GPU that is large enough: the pod needs 500GiB; the largest has 40GiB")


@pytest.mark.parametrize(
    ("labels", "fits"),
    [
        ({}, True),
        ({"gpuslice.io/mode": "whole"}, False),
        ({"ccse.node.gpu.schedule": "core_mem"}, False),
        ({"ccse.node.gpu.schedule": "egpu"}, True),
        ({"ccse.node.gpu.schedule": "core_mem", "gpuslice.io/mode": "memory"}, True),
    ],
)
def test_a_mode_label_decides_at_once_whether_a_memory_share_fits(node, pod, labels, fits):
    assert bool(cluster_of(node("n", labels=labels)).rate(pods.read(pod("a", memory(1))), ["n"])) == fits


def test_only_the_grant_in_the_status_and_for_the_pods_own_node_counts(node, pod):
    grants = cluster_of(node("n")).reserve(pods.read(pod("a", memory(1))), "n")
    condition = pods.grant_condition(pods.Claim("n", "stamp"), grants, "")
    here, elsewhere, forged = (pod("a", memory(1), nodeName=name) for name in "nmn")
    here["status"]["conditions"] = elsewhere["status"]["conditions"] = [condition]
    forged["metadata"]["annotations"] = {condition["type"]: condition["message"]}
    assert [pods.read(each).grants for each in (here, elsewhere, forged)] == [grants, {}, {}]


def annotated(pod, **annotations):
    pod["metadata"]["annotations"] = annotations
    return pods.read(pod)


def best(cluster, asked):
    return [name for name, score in scores(cluster.rate(asked, cluster.nodes)).items() if score == TOP_SCORE]


@pytest.mark.parametrize(
    ("default", "annotations", "chosen"),
    [
        ("binpack", {}, ("n", "n-0")),
        ("spread", {}, ("m", "n-1")),
        ("binpack", {"gpuslice.io/placement": "spread"}, ("m", "n-1")),
        ("spread", {"gpuslice.io/placement": "binpack"}, ("n", "n-0")),
        ("binpack", {"hami.io/gpu-scheduler-policy": "spread"}, ("n", "n-1")),
        ("binpack", {"hami.io/node-scheduler-policy": "spread"}, ("m", "n-0")),
        ("binpack", {"hami.io/gpu-scheduler-policy": "topology-aware"}, ("n", "n-0")),
    ],
)
def test_the_pods_placement_comes_before_the_clusters(node, pod, default, annotations, chosen):
    cluster = cluster_of(node("m"), node("n", shares=[(0, 100, None)]), placement=default)
    asked = annotated(pod("a", memory(1)), **annotations)
    assert (*best(cluster, asked), cluster.reserve(asked, "n")["c0"][0].card) == chosen


@pytest.mark.parametrize(
    ("annotations", "nodes"),
    [
        ({"gpuslice.io/model": "a10"}, "m"),
        ({"gpuslice.io/model": "T4, A100 SXM4"}, "no"),
        ({"nvidia.com/use-gputype": "A10"}, "mn"),
        ({"nvidia.com/nouse-gputype": "a10"}, "o"),
        ({"nvidia.com/use-gpuuuid": "N-1"}, "n"),
        ({"nvidia.com/nouse-gpuuuid": "n-0,n-1,o-0"}, "mo"),
    ],
)
def test_annotations_choose_the_model_and_rule_out_nodes_whose_models_are_unknown(node, pod, annotations, nodes):
    models = {"m": "NVIDIA A10", "n": "NVIDIA A100-SXM4-40GB", "o": "Tesla T4"}
    cluster = cluster_of(*(node(name, each=lambda _, model=model: {"name": model}) for name, model in models.items()))
    assert "".join(sorted(cluster.rate(annotated(pod("a", WHOLE), **annotations), [*models, "foreign"]))) == nodes


def test_a_model_that_no_node_has_is_the_reason(node, pod):
    asked = annotated(pod("a", memory(1)), **{"gpuslice.io/model": "H100"})
    assert "ask for 1 x H100, and this host has 2 x A100" in cluster_of(node("n")).reasons(asked, ["n"])["n"]


@pytest.mark.parametrize(
    ("annotations", "said"),
    [
        ({"gpuslice.io/placement": "pack"}, "Write binpack or spread"),
        ({"gpuslice.io/modell": "A10"}, "Did you mean gpuslice.io/model"),
        ({"gpuslice.io/model": "A10," * 65}, "at most 64"),
        ({"nvidia.com/numa-bind": "yes"}, "true or false"),
    ],
)
def test_a_wrong_annotation_is_refused_but_takes_no_bound_pod_out_of_the_books(pod, annotations, said):
    with pytest.raises(Refusal, match=said):
        annotated(pod("a", WHOLE), **annotations)
    assert annotated(pod("a", WHOLE, nodeName="n"), **annotations).requests


def test_a_node_with_linked_cards_beats_one_numa_node_which_beats_a_fuller_node(node, pod):
    nodes = [
        node("linked", each=lambda index: {"numa_node": index, "links": [[1 - index, 4]]}),
        node("near", each=lambda _: {"numa_node": 0}),
        node("full", each=lambda index: {"numa_node": index}, shares=[(0, 30000, None), (1, 30000, None)]),
    ]
    asked = pods.read(pod("a", {**memory(1), "gpuslice.io/gpu": "2"}))
    assert [best(cluster_of(*nodes[at:]), asked) for at in range(2)] == [["linked"], ["near"]]


@pytest.mark.parametrize(
    ("inits", "mains", "held"),
    [
        ([memory(30)], [memory(30)], 30),
        ([memory(5), memory(30)], [memory(10)], 30),
        ([memory(5)], [memory(1), memory(10)], 11),
        ([memory(5), memory(8)], [{}], 8),
        ([WHOLE], [WHOLE], 40),
        ([WHOLE], [memory(10)], 50),
    ],
)
def test_init_containers_take_turns_in_a_share_of_their_kind(node, pod, inits, mains, held):
    containers = [{"name": f"i{at}", "resources": {"limits": limits}} for at, limits in enumerate(inits)]
    cluster = cluster_of(node("n"))
    cluster.reserve(pods.read(pod("a", *mains, initContainers=containers)), "n")
    assert 80 - sum(free_gib(cluster)) == held


def test_a_sidecar_holds_its_own_share_and_lends_it_to_nobody(pod):
    sidecar = {"name": "side", "restartPolicy": "Always", "resources": {"limits": memory(9)}}
    init = {"name": "init", "resources": {"limits": memory(2)}}
    asked = pods.read(pod("a", memory(1), initContainers=[sidecar, init]))
    assert {name: request.memory_mib for name, request in asked.requests.items()} == {"side": 9216, "c0": 2048}


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ('"index":0', '"index":"first"'),
        ('"index":0', '"index":1'),
        ('"index":0', '"index":0,"numa_node":[0]'),
        ('"memory_overcommit":1.0', '"memory_overcommit":1e999'),
        ('"memory_mib":40960', '"memory_mib":-1'),
        ('"memory_mib":7', '"memory_mib":-7'),
        ('"mixed"', "[" * 100_000),
    ],
    ids=lambda text: text[:30],
)
def test_a_report_with_a_wrong_value_withdraws_only_its_own_node(node, pod, right, wrong):
    odd = node("n", shares=[(0, 7, None)])
    annotations = odd["metadata"]["annotations"]
    annotations["gpuslice.io/report"] = annotations["gpuslice.io/report"].replace(right, wrong)
    cluster, asked = cluster_of(node("m"), odd), pods.read(pod("a", memory(1)))
    assert list(cluster.rate(asked, "mn")) == ["m"]
    assert "unreadable" in cluster.reasons(asked, "n")["n"]


def test_a_grant_with_a_wrong_value_is_no_grant(pod):
    odd = pod("a", memory(1), nodeName="n")
    grant = '{"version":1,"containers":{"c0":[{"card":"n-0","compute":0,"memory_mib":1e999}]}}'
    odd["status"]["conditions"] = [{"type": "gpuslice.io/Granted", "message": grant}]
    assert pods.read(odd).grants == {}


def test_a_pod_that_is_slow_to_try_is_tried_on_some_nodes_and_on_more_only_until_one_has_room(node, pod):
    def shares(number):
        return [] if number >= MAX_TRIALS else [(0, 30000, None), (1, 30000, None), (2, 30000, None)]

    names = [f"n{number}" for number in range(MAX_TRIALS + 2)]
    cluster = cluster_of(*(node(name, 3, shares=shares(number)) for number, name in enumerate(names)))
    asked = pods.read(pod("a", *[{**memory(10), "gpuslice.io/gpu": "2"}] * 2))
    assert list(cluster.rate(asked, names)) == names[-2:-1]
    assert list(cluster.rate(asked, names, exact=True)) == names[-2:]


@pytest.mark.parametrize("annotations", [{}, {"gpuslice.io/placement": "spread"}, {"gpuslice.io/model": "H100"}])
def test_a_shortlist_has_the_node_that_a_full_search_would_choose(pod, annotations):
    cluster = cluster_of(*(fleet.node(number, 20)[0] for number in range(60)))
    several = [{**memory(10), "gpuslice.io/gpu": count} for count in (2, 3, 4)]
    for limits in ([memory(1)], [memory(70)], [WHOLE], [memory(30), memory(30)], *([each] for each in several)):
        asked = annotated(pod("a", *limits), **annotations)
        everything, short = (cluster.rate(asked, cluster.nodes, enough=enough) for enough in (0, 2))
        assert max(short.values()) == max(everything.values()) and short.items() <= everything.items()
        assert len(short) < len(everything)
