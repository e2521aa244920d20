import json

import pytest

from gpuslice.kube.device_plugin import checkpoint, slots
from gpuslice.kube.device_plugin.checkpoint import Holding
from gpuslice.kube.device_plugin.news import News

UUID = "GPU-" + "0" * 36


def plan(cards, *holders, at_least=0, **more):
    """`cards` has a letter for each: good, bad, excluded, shared, or in use outside any share.

    A holder is its slots, and its GPUs' indexes.
    """
    status = {
        "mode": "mixed",
        "cards": [
            {"uuid": at, "healthy": state != "b", "excluded": state == "x", "outside_memory_mib": state == "o"}
            for at, state in enumerate(cards)
        ],
        "shares": [
            {"card": card, "whole": True, "pod": {"uid": uid}} for uid, (_, held) in enumerate(holders) for card in held
        ]
        + [{"card": at, "whole": False, "pod": {"uid": "share"}} for at, state in enumerate(cards) if state == "s"],
        **more,
    }
    holdings = [Holding(uid, "c", frozenset(names.split())) for uid, (names, _) in enumerate(holders)]
    health = slots.plan(status, holdings, at_least)
    return " ".join(name if health[name] else f"!{name}" for name in sorted(health))


@pytest.mark.parametrize(
    ("cards", "holders", "expected"),
    [
        ("ggx", [], "slot-0 slot-1"),
        ("bg", [], "slot-0 !slot-1"),
        ("sgo", [], "slot-0 !slot-1 !slot-2"),
        ("sg", [("slot-1", [1])], "!slot-0 slot-1"),
        ("bg", [("slot-1", [1])], "!slot-0 slot-1"),
        ("bg", [("slot-1", [0])], "slot-0 slot-1"),
        ("bg", [("slot-1", [])], "!slot-0 slot-1"),
        ("bb", [("slot-0", [0])], "slot-0 !slot-1"),
        ("ggg", [("GPU-a GPU-b", [0, 1])], "GPU-a GPU-b slot-0"),
        ("gg", [("GPU-a::0", [0]), ("GPU-a::1", [0])], "GPU-a::0 GPU-a::1 slot-0"),
    ],
)
def test_held_slots_stay_healthy_and_each_free_healthy_card_adds_one(cards, holders, expected):
    assert plan(cards, *holders) == expected


@pytest.mark.parametrize("status", [{"blocked": {"reason": "GpuLost"}}, {"mode": "memory"}])
def test_a_node_that_would_not_start_the_pod_offers_no_slot_and_fails_no_holder(status):
    assert plan("gg", ("slot-1", [1]), **status) == "!slot-0 slot-1"


def test_a_card_that_has_vanished_stays_in_the_capacity():
    assert plan("g", at_least=2) == "slot-0 !slot-1"


def test_a_card_that_has_vanished_is_news_once():
    def report(*uuids):
        return json.dumps({"cards": [{"index": 0, "uuid": uuid, "unusable": ""} for uuid in uuids], "shares": []})

    news = News("n")
    told = [news.after(text, {}) for text in ("", report("a", "b"), report("a"), report("a"), report("a", "b"))]
    assert [[event.reason for event in each] for each in told] == [[], [], ["CardWithdrawn"], [], ["CardReturned"]]


@pytest.mark.parametrize(
    ("ids", "cards"),
    [([UUID], (UUID,)), ({"0": [UUID + "::1"], "1": [UUID + "::3"]}, (UUID,)), ({"-1": ["MIG-" + "0" * 36]}, ())],
)
def test_nvidias_names_for_devices_give_the_cards_under_old_and_new_kubelets(tmp_path, ids, cards):
    entry = {"PodUID": "u", "ContainerName": "c", "DeviceIDs": ids, "AllocResp": None}
    entries = [{**entry, "ResourceName": name} for name in ("example.com/nic", "nvidia.com/gpu")]
    (tmp_path / "kubelet_internal_checkpoint").write_text(json.dumps({"Data": {"PodDeviceEntries": entries}}))
    assert [holding.adopted_cards for holding in checkpoint.read(tmp_path)] == [cards]
