import pytest

from gpuslice.kube import pods
from gpuslice.kube.placement import victims
from gpuslice.kube.placement.cluster import LEAVING_SECONDS, Cluster, read_node


def budget(allowed, selector, namespace="team"):
    metadata = {"name": str(selector), "namespace": namespace}
    return {"metadata": metadata, "spec": {"selector": selector}, "status": {"disruptionsAllowed": allowed}}


@pytest.fixture
def full(node, pod):
    """Node n runs pods, each (name, GPU, GiB, priority), with its first letter as the label `app`."""

    def make(*running, docker=(), clock=lambda: 0):
        cluster = Cluster(clock=clock)
        shares = [(card, gib * 1024, name) for name, card, gib, _ in running]
        cluster.set_node("n", read_node(node("n", shares=[*shares, *docker])))
        for name, _, gib, priority in running:
            made = pod(name, {"gpuslice.io/memory": f"{gib}Gi"}, nodeName="n", priority=priority)
            made["metadata"]["labels"] = {"app": name[0]}
            cluster.set_pod(f"uid-{name}", pods.read(made))
        return cluster

    return make


@pytest.fixture
def chosen(pod):
    def choose(cluster, gib, *budgets, cards=1):
        asked = pods.read(pod("urgent", {"gpuslice.io/memory": f"{gib}Gi", "gpuslice.io/gpu": cards}, priority=9))
        plan = victims.plan(cluster, asked, "n", victims.Budgets(budgets))
        return plan and sorted(victim.name for victim in plan.victims)

    return choose


def test_the_least_important_go_and_then_the_fewest(full, chosen):
    small = [(f"s{number}", 0, 10, 0) for number in range(4)]
    assert chosen(full(*small, ("big", 1, 40, 0)), 30) == ["big"]
    assert chosen(full(*small, ("big", 1, 40, 1)), 30) == ["s0", "s1", "s2"]


def test_a_share_on_two_cards_clears_both_and_spares_the_rest(full, chosen):
    cluster = full(("a", 0, 30, 0), ("b", 0, 5, 0), ("c", 1, 30, 0), ("d", 1, 5, 0))
    assert chosen(cluster, 20, cards=2) == ["a", "c"]


def test_nobody_goes_when_dockers_shares_and_equal_pods_leave_too_little(full, chosen):
    assert chosen(full(("a", 0, 20, 0), ("b", 1, 20, 0), ("c", 1, 20, 9), docker=[(0, 20480, None)]), 30) is None


@pytest.mark.parametrize(
    ("budgets", "names"),
    [
        ([budget(0, {"matchLabels": {"app": "a"}})], ["b"]),
        ([budget(1, {"matchLabels": {"app": "a"}})], ["b"]),
        ([budget(2, {"matchLabels": {"app": "a"}})], ["a1", "a2"]),
        ([budget(0, {})], None),
        ([budget(0, None), budget(0, {}, "other")], ["a1", "a2"]),
        ([budget(0, {"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["b"]}]})], ["b"]),
        ([budget(9, {}), budget(9, {"matchExpressions": [{"key": "app", "operator": "Exists"}]})], None),
    ],
)
def test_victims_stay_within_their_budgets_together(full, chosen, budgets, names):
    assert chosen(full(("a1", 0, 20, 0), ("a2", 0, 20, 0), ("b", 1, 40, 5)), 30, *budgets) == names


def test_a_pod_that_has_just_ended_is_waited_for_but_not_for_ever(full, chosen):
    now = [0]
    cluster = full(("a", 0, 40, 0), ("b", 1, 40, 0), clock=lambda: now[0])
    cluster.set_pod("uid-a", None)
    assert chosen(cluster, 30) == []
    now[0] = LEAVING_SECONDS + 1
    assert chosen(cluster, 30) == ["b"]
