import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from gpuslice.kube.api import ApiError, follow
from gpuslice.kube.placement import picture, waiting
from gpuslice.kube.placement.extender import MAX_WRITING, SHORTLIST, Extender

LARGE = {"gpuslice.io/memory": "30Gi"}


@pytest.fixture
def replica(api, api_server, node):
    """Each knows one node, n, with one GPU, and sees every write to a pod."""

    def make():
        extender = Extender(api)
        extender.picture.put_node(node("n", cards=1), True)
        extender.picture.nodes_listed({"uid-n"})
        for pod in api_server.items["pods"]:
            extender.picture.put_pod(pod, True)
        extender.picture.pods_listed({pod["metadata"]["uid"] for pod in api_server.items["pods"]})
        api_server.watchers.append(extender.picture.put_pod)
        return extender

    return make


@pytest.fixture
def extender(replica):
    return replica()


@pytest.fixture
def create(api_server, pod):
    def make(*arguments, **spec):
        api_server.items["pods"].append(created := pod(*arguments, **spec))
        for watcher in api_server.watchers:
            watcher(created, True)
        return created

    return make


def fits(extender, pod):
    return extender.filter({"Pod": pod, "NodeNames": ["n"]})["NodeNames"] == ["n"]


def bind(extender, name):
    return extender.bind({"PodUID": f"uid-{name}", "PodNamespace": "team", "PodName": name, "Node": "n"})


def test_nothing_is_placed_until_all_pods_are_known(api, pod):
    extender = Extender(api)
    extender.picture.nodes_listed(set())
    assert "not listed the pods" in extender.filter({"Pod": pod("a", LARGE), "NodeNames": ["n"]})["Error"]


def test_the_grant_is_in_the_status_before_the_pod_is_bound(extender, api_server, pod):
    api_server.items["pods"] = [pod("a", LARGE)]  # which the extender's watch has not seen yet
    assert bind(extender, "a") == {}
    (first, patch), (second, binding) = api_server.writes
    assert (first, second) == ("namespaces/team/pods/a/status", "namespaces/team/pods/a/binding")
    assert patch["metadata"]["uid"] == binding["metadata"]["uid"] == "uid-a"
    grant = json.loads(patch["status"]["conditions"][0]["message"])
    share = {"card": "n-0", "memory_mib": 30720, "compute": None, "whole": False}
    assert grant["containers"] == {"c0": [share]}


def test_of_many_binds_at_once_only_those_that_fit_succeed(extender, api_server, create):
    names = [f"p{number}" for number in range(20)]
    for name in names:
        create(name, {"gpuslice.io/memory": "10Gi"})
    with ThreadPoolExecutor(20) as pool:
        answers = list(pool.map(lambda name: bind(extender, name), names))
    assert answers.count({}) == sum(path.endswith("binding") for path, _ in api_server.writes) == 4


def test_binds_beyond_the_limit_hold_their_room_and_wait_their_turn(extender, api, pod, create, eventually):
    names, writing, go = [f"p{number}" for number in range(MAX_WRITING + 4)], [], threading.Event()
    write = api.patch_pod_status
    api.patch_pod_status = lambda *call: (writing.append(call), go.wait(60), write(*call))[-1]
    for name in names:
        create(name, {"gpuslice.io/memory": "1Gi"})
    with ThreadPoolExecutor(len(names)) as pool:
        answers = pool.map(lambda name: bind(extender, name), names)
        eventually(lambda: len(writing) >= MAX_WRITING and not fits(extender, pod("b", {"gpuslice.io/memory": "21Gi"})))
        at_once = len(writing)
        go.set()
    assert (at_once, list(answers)) == (MAX_WRITING, [{}] * len(names))


@pytest.mark.parametrize(("status", "given_back"), [(409, True), (504, False)])
def test_a_failed_bind_gives_the_room_back_only_if_it_surely_failed(
    extender, api_server, pod, create, status, given_back
):
    api_server.failures["binding"] = status
    create("a", LARGE)
    assert f"answered {status}" in bind(extender, "a")["Error"]
    assert fits(extender, pod("b", LARGE)) == given_back
    assert fits(extender, pod("a", LARGE))


def test_a_replica_whose_watch_is_behind_learns_of_a_grant_before_it_binds(replica, api_server, create):
    old, new = replica(), replica()
    first, _ = create("a", LARGE), create("b", LARGE)
    catch_up = api_server.watchers.pop()
    assert bind(old, "a") == {}
    api_server.watchers.append(lambda *change: (catch_up(first, True), catch_up(*change)))
    assert "no longer takes" in bind(new, "b")["Error"]
    assert [pod["spec"].get("nodeName") for pod in api_server.items["pods"]] == ["n", None]
    assert api_server.items["pods"][1]["status"]["conditions"] == []


def test_a_replica_whose_watch_is_behind_leaves_a_bound_pods_grant_alone(replica, api_server, create):
    old, new = replica(), replica()
    create("a", LARGE)
    api_server.watchers.remove(old.picture.put_pod)
    assert bind(new, "a") == {}
    assert "already bound" in bind(old, "a")["Error"] and len(api_server.writes) == 2


def test_nothing_is_bound_while_the_pods_are_listed_again(extender, create, monkeypatch):
    monkeypatch.setattr(picture, "ECHO_SECONDS", 0.01)
    create("a", LARGE)
    extender.picture.pods_lost()
    assert "behind" in bind(extender, "a")["Error"]


def test_the_claim_of_a_leader_that_died_holds_for_a_while_and_its_late_bind_fails(
    replica, api, api_server, pod, create, monkeypatch
):
    old = replica()
    claimed = create("a", LARGE)
    api_server.failures["binding"] = 504
    bind(old, "a")
    api_server.failures.clear()
    new, version = replica(), claimed["metadata"]["resourceVersion"]
    new.waiting.tend()
    assert not fits(new, pod("b", LARGE))
    monkeypatch.setattr(waiting, "CLAIM_SECONDS", 0)
    new.waiting.tend()
    assert fits(new, pod("b", LARGE))
    with pytest.raises(ApiError, match="409"):
        api.bind("team", "a", "uid-a", "n", version)


def test_the_fuller_node_scores_higher_with_or_without_a_filter_before(extender, node, pod):
    extender.picture.put_node(node("m", cards=1, shares=[(0, 100, None)]), True)
    asked = {"Pod": pod("a", LARGE), "NodeNames": ["n", "m", "foreign"]}
    alone = extender.prioritize(asked)
    extender.filter(asked)
    assert json.loads(extender.prioritize(asked)) == json.loads(alone) == [{"Host": "m", "Score": 9}]


def test_an_event_names_the_cards(extender, api_server, create):
    create("a", {**LARGE, "gpuslice.io/compute": "30"})
    bind(extender, "a")
    extender.events.send_one()
    path, event = api_server.writes[-1]
    assert (path, event["involvedObject"]["uid"]) == ("namespaces/team/events", "uid-a")
    assert event["message"] == "On n, container c0 gets 30GiB and 30% of the compute of GPU 0 (A100, n-0)"


def preempts(extender, pod):
    assert not fits(extender, pod)
    extender.waiting.tend()


def ending(api_server):
    return [pod["metadata"]["name"] for pod in api_server.items["pods"] if "deletionTimestamp" in pod["metadata"]]


def test_a_victims_room_goes_to_its_preemptor_or_to_a_pod_that_outranks_that(replica, api_server, pod, create):
    old = replica()
    victim = create("low", LARGE)
    bind(old, "low")
    urgent = create("urgent", LARGE, priority=5)
    preempts(old, urgent)
    assert ending(api_server) == ["low"]
    api_server.items["pods"].remove(victim)
    new = replica()
    assert (fits(new, pod("equal", LARGE, priority=5)), fits(new, urgent)) == (False, True)
    preempts(new, top := create("top", LARGE, priority=9))
    assert (fits(new, urgent), fits(new, top)) == (False, True)


@pytest.mark.parametrize("spec", [{"priority": 0}, {"priority": 5, "preemptionPolicy": "Never"}])
def test_a_pod_that_may_not_preempt_evicts_nobody(extender, api_server, create, spec):
    create("low", LARGE, nodeName="n")
    preempts(extender, create("a", LARGE, **spec))
    assert api_server.writes == []


def test_a_refused_eviction_holds_no_room(extender, api_server, pod, create):
    create("low", LARGE, nodeName="n")
    api_server.failures["eviction"] = 429
    preempts(extender, create("a", LARGE, priority=5))
    assert fits(extender, pod("small", {"gpuslice.io/memory": "10Gi"}))


def test_the_stock_schedulers_victims_are_spared_where_the_cards_stay_short(extender, pod, create):
    create("holder", LARGE, nodeName="n", priority=5)

    def kept(uid, violations=0):
        proposed = {"n": {"Pods": [{"UID": uid}], "NumPDBViolations": violations}}
        answer = extender.preempt({"Pod": pod("a", LARGE, priority=5), "NodeNameToMetaVictims": proposed})
        return answer["NodeNameToMetaVictims"] == proposed

    assert [kept("uid-holder"), kept("uid-holder", 1), kept("uid-without-cards")] == [True, False, False]


@pytest.mark.parametrize(("cards", "kept"), [("0", True), ("0.5", False)])
def test_a_pod_that_asks_for_no_card_preempts_as_usual_and_an_invalid_one_never(extender, pod, cards, kept):
    proposed = {"n": {"Pods": [{"UID": "uid-with-the-cpus"}]}}
    answer = extender.preempt({"Pod": pod("a", {"nvidia.com/gpu": cards}), "NodeNameToMetaVictims": proposed})
    assert answer["NodeNameToMetaVictims"] == (proposed if kept else {})


def test_a_pod_never_has_both_our_victims_and_the_stock_schedulers(extender, node, create):
    extender.picture.put_node(node("m", cards=1), True)
    create("low", LARGE, nodeName="n")
    urgent = create("a", LARGE, priority=5)
    asked = {"Pod": urgent, "NodeNameToMetaVictims": {"m": {"Pods": [{"UID": "uid-with-the-cpus"}]}}}
    assert extender.preempt(asked)["NodeNameToMetaVictims"]
    assert not fits(extender, urgent)
    assert not extender.preempt(asked)["NodeNameToMetaVictims"]
    extender.waiting.tend()
    assert not extender.preempt(asked)["NodeNameToMetaVictims"]


def test_a_waiting_pod_is_woken_once_and_only_when_it_fits(extender, api_server, node, pod):
    extender.picture.put_node(node("n", cards=1, shares=[(0, 20000, None)]), True)
    extender.picture.put_pod(pod("a", LARGE), True)
    assert not fits(extender, pod("a", LARGE))
    extender.waiting.tend()
    assert api_server.writes == []
    extender.picture.put_node(node("n", cards=1), True)
    extender.waiting.tend()
    extender.waiting.tend()
    assert [path for path, _ in api_server.writes] == ["namespaces/team/pods/a/status"]


def test_of_pods_that_are_alike_only_those_that_may_go_to_the_node_with_room_are_woken(
    extender, api_server, node, create
):
    extender.picture.put_node(node("n", cards=1, shares=[(0, 20000, None)]), True)
    for name, allowed in (("a", "elsewhere"), ("b", "n"), ("c", "elsewhere")):
        extender.filter({"Pod": create(name, LARGE), "NodeNames": [allowed]})
    extender.picture.put_node(node("n", cards=1), True)
    extender.waiting.tend()
    assert [path for path, _ in api_server.writes] == ["namespaces/team/pods/b/status"]


def test_a_pod_that_our_watch_sees_late_is_still_woken(extender, api_server, node, pod, create):
    extender.picture.put_node(node("n", cards=1, shares=[(0, 20000, None)]), True)
    preempts(extender, pod("a", LARGE))
    extender.waiting.tend()
    create("a", LARGE)
    extender.picture.put_node(node("n", cards=1), True)
    extender.waiting.tend()
    assert [path for path, _ in api_server.writes] == ["namespaces/team/pods/a/status"]


def test_an_invalid_pod_that_passed_no_webhook_is_told_why_it_waits(extender, pod):
    answer = extender.filter({"Pod": pod("a", {"gpuslice.io/memory": "5"}), "NodeNames": ["n"]})
    assert "less than 1MiB" in answer["FailedNodes"]["n"]


@pytest.fixture
def following(extender, api, api_server, pod):
    api_server.items["pods"] = [pod("plain", {}), pod("a", LARGE, nodeName="n")]

    def put(item, exists):
        if item["metadata"]["name"] == "the-end":
            raise EOFError
        extender.picture.put_pod(item, exists)

    def run():
        with suppress(EOFError):
            follow(api.pods(), put, extender.picture.pods_listed)

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    yield
    api_server.events["pods"].put({"type": "ADDED", "object": pod("the-end")})
    thread.join(30)


def test_the_picture_follows_the_watch_and_is_rebuilt_when_that_expires(
    extender, following, api_server, pod, eventually
):
    probe, events = pod("probe", LARGE), api_server.events["pods"]
    eventually(lambda: not fits(extender, probe))
    events.put({"type": "DELETED", "object": pod("a", LARGE, nodeName="n")})
    eventually(lambda: fits(extender, probe))
    events.put({"type": "ADDED", "object": pod("b", LARGE, nodeName="n")})
    eventually(lambda: not fits(extender, probe))
    api_server.items["pods"] = []
    events.put({"type": "ERROR", "object": {"code": 410, "message": "too old resource version"}})
    eventually(lambda: fits(extender, probe))


def test_whole_cards_still_reach_the_nodes_of_another_device_plugin(extender, api_server, pod, create):
    def passed(*limits):
        return extender.filter({"Pod": pod("a", *limits), "NodeNames": ["foreign"]})["NodeNames"]

    whole = {"nvidia.com/gpu": "1"}
    foreign = {"metadata": {"name": "foreign", "uid": "uid-foreign"}, "status": {"allocatable": whole}}
    extender.picture.put_node(foreign, True)
    assert [passed(whole), passed(whole, LARGE), passed({"gpuslice.io/gpu": "1"})] == [["foreign"], [], []]
    create("a", whole)
    assert extender.bind({"PodUID": "uid-a", "PodNamespace": "team", "PodName": "a", "Node": "foreign"}) == {}
    assert api_server.writes[-1][0] == "namespaces/team/pods/a/binding"
    assert extender.filter({"Pod": pod("b", whole), "NodeNames": ["foreign"]})["NodeNames"] == []


def test_every_page_and_the_watch_ask_for_the_same_selection(api, api_server, node):
    api_server.items["nodes"] = [node("m"), node("n")]
    api_server.events["nodes"].put({"type": "ERROR"})
    source = api.nodes(label_selector="a.io/b", field_selector="c!=d,e=")
    assert len(list(source.pages())) == 2 and next(source.events("7")) == {"type": "ERROR"}
    assert [(read["labelSelector"], read["fieldSelector"]) for read in api_server.reads] == [
        (["a.io/b"], ["c!=d,e="])
    ] * 3
    assert api_server.reads[-1]["resourceVersion"] == ["7"]


def test_every_page_of_disruption_budgets_is_read(api, api_server):
    api_server.items["poddisruptionbudgets"] = budgets = [{"metadata": {"name": name}} for name in "abc"]
    assert api.disruption_budgets() == budgets


def test_a_pod_with_preferences_of_its_own_is_offered_every_node_with_room(extender, node, pod):
    names = [f"n{number}" for number in range(2 * SHORTLIST)]
    for name in names:
        extender.picture.put_node(node(name, shares=[(0, 1024, None)]), True)
    prefers = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1}]}}
    asked = (pod("a", LARGE), pod("b", LARGE, affinity=prefers))
    offered = [len(extender.filter({"Pod": each, "NodeNames": names})["NodeNames"]) for each in asked]
    assert offered == [SHORTLIST, len(names)]
