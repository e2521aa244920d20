"""Seeded histories of placement and release, held against sums that the test keeps itself."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from gpuslice.kube import pods
from gpuslice.kube.placement.cluster import Cluster, read_node
from gpuslice.kube.pods import Claim
from gpuslice.request import Refusal

SIZES = (16384, 40960)
ANNOTATIONS = (
    *[{}] * 4,
    {"gpuslice.io/placement": "spread"},
    {"gpuslice.io/model": "M0"},
    {"nvidia.com/numa-bind": "true"},
    {"nvidia.com/nouse-gpuuuid": "n-0,m-1"},
)
STEPS = ("reserve",) * 4 + ("claim", "bind", "bind", "report", "release", "withdraw", "delete", "restart")


def card(index):
    model = index % 3 // 2
    return {"name": f"M{model}", "memory_mib": SIZES[model], "numa_node": index // 2, "links": [[index ^ 3, 2]]}


def limits(rng):
    memory = {"gpuslice.io/memory": f"{rng.choice((1, 4, 8, 12, 16, 30))}Gi"}
    compute = {"gpuslice.io/compute": rng.choice((10, 25, 50, 100))}
    percent = {"nvidia.com/gpumem-percentage": rng.choice((10, 50, 100))}
    caps = rng.choice(({}, memory, memory, percent, compute, {**memory, **compute}))
    low = rng.choice(({}, {}, {"nvidia.com/priority": 2}))
    return {**caps, **low, "gpuslice.io/gpu": rng.choice((1, 1, 1, 2, 3))}


class World:
    """What is true in the API and on the nodes, beside one extender's picture of it."""

    def __init__(self, seed, node, pod):
        self.rng, self.pod = random.Random(seed), pod
        self.empty = {name: read_node(node(name, cards, each=card)) for name, cards in (("m", 2), ("n", 4))}
        self.reserved, self.api, self.reported = {}, {}, {}
        self.placed = self.refused = 0
        self.restart()

    def restart(self):
        self.cluster = Cluster()
        self.reserved.clear()
        for uid, pod in self.api.items():
            self.cluster.set_pod(uid, pod)
        self.publish()

    def publish(self):
        for name, node in self.empty.items():
            here = [pod for pod in self.reported.values() if pod.node == name]
            shares = tuple((pod.uid, grant) for pod in here for grants in pod.grants.values() for grant in grants)
            counted = frozenset((pod.uid, container) for pod in here for container in pod.grants)
            rooms = {room.uuid: room for room in node.report.empty}
            for _, grant in shares:
                rooms[grant.card] = rooms[grant.card].take(grant, pod=True)
            report = replace(node.report, rooms=tuple(rooms.values()), shares=shares, counted=counted)
            self.cluster.set_node(name, replace(node, report=report))

    def reserve(self):
        made = self.pod(self.placed, *(limits(self.rng) for _ in range(self.rng.choice((1, 1, 2, 3)))))
        made["metadata"]["annotations"] = self.rng.choice(ANNOTATIONS)
        pod, node = pods.read(made), self.rng.choice("mn")
        foreseen = node in self.cluster.rate(pod, [node])
        try:
            self.reserved[pod.uid] = replace(pod, node=node, grants=self.cluster.reserve(pod, node))
            self.placed += 1
        except Refusal:
            self.refused += 1
        assert foreseen == (pod.uid in self.reserved), "the filter and the bind disagree"

    def claim(self):
        for pod in self.one_of(self.reserved.values()):
            self.put(replace(pod, node="", claim=Claim(pod.node, "stamp")))

    def bind(self):
        for pod in self.one_of(pod for pod in self.api.values() if pod.claim):
            self.put(replace(pod, node=pod.claim.node, claim=None))
            self.reserved.pop(pod.uid, None)

    def withdraw(self):
        for pod in self.one_of(pod for pod in self.api.values() if pod.claim):
            self.put(replace(pod, claim=None, grants={}))

    def release(self):
        for uid in self.one_of([*self.reserved, *self.api]):
            self.reserved.pop(uid, None)
            self.cluster.release(uid)

    def delete(self):
        for uid in self.one_of([*self.reserved, *self.api]):
            self.reserved.pop(uid, None), self.api.pop(uid, None)
            self.cluster.set_pod(uid, None)

    def report(self):
        self.reported = {uid: pod for uid, pod in self.api.items() if pod.node}
        self.publish()

    def put(self, pod):
        self.api[pod.uid] = pod
        self.cluster.set_pod(pod.uid, pod)

    def one_of(self, items):
        items = list(items)
        return self.rng.sample(items, min(1, len(items)))

    def check(self):
        holders = {**self.api, **self.reserved, **self.reported}.values()
        grants = [grant for pod in holders for each in pod.grants.values() for grant in each]
        mib, compute = Counter(), Counter()
        for grant in grants:
            mib[grant.card] += grant.memory_mib
            compute[grant.card] += 100 if grant.whole else grant.compute or 0
        for room in (room for name in self.empty for room in self.cluster.offer(name).rooms):
            # Room never goes below zero, so equality rules out both overselling and loss.
            assert room.free_memory_mib == room.memory_mib - mib[room.uuid]
            assert room.free_compute == 100 - compute[room.uuid]
            here = [grant for grant in grants if grant.card == room.uuid and (grant.compute or grant.priority != "low")]
            assert len({grant.compute is None for grant in here}) <= 1


@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 300), marks=pytest.mark.slow)], ids=["few", "many"])
def test_no_history_oversells_a_card_or_loses_room(node, pod, seeds):
    for seed in seeds:
        world = World(seed, node, pod)
        for _ in range(400):
            getattr(world, world.rng.choice(STEPS))()
            world.check()
        assert world.placed > 5 and world.refused > 5
        while world.reserved or world.api:
            world.delete()
        world.report()
        assert all(world.cluster.rooms(name) == each.report.empty for name, each in world.empty.items())
