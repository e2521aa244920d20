"""The extender's picture of the cluster, and its decisions. No I/O and no locking: the caller does both."""

from __future__ import annotations

import contextlib
import math
import time
from collections import Counter
from dataclasses import dataclass, replace
from typing import Callable, Collection, Iterable, Sequence, Tuple

from gpuslice.kube import node_object, report
from gpuslice.kube.dialects import RESOURCES, Table, parse_quantity
from gpuslice.kube.names import REPORT_ANNOTATION, SLOTS, Json
from gpuslice.kube.placement.offers import Demand, Gist, Offer
from gpuslice.kube.pods import GpuPod, Grants
from gpuslice.placement import Grant, Room, mode_for, place
from gpuslice.request import BINPACK, Refusal, Request
from gpuslice.units import format_mib

NO_CARDS = "node(s) have no GPUs that gpuslice manages"
NO_SLOTS = f"Insufficient {SLOTS}"  # the stock scheduler's words
UNREGISTERED = "Its device plugin is not registered with the kubelet."
# How long after a pod's end its room is still expected back. Beyond that it is stuck, and nobody should wait for it.
LEAVING_SECONDS = 30

_TYPICAL_CARD_MIB = 40 << 10
# Containers that one rating places in full, at 0.2 ms each. Beyond that, nodes are tried only while none has room.
MAX_TRIALS = 64

Rooms = Tuple[Room, ...]


@dataclass(frozen=True)
class Node:
    """A node's last report, or the reason why it can take no pod."""

    report: report.Report | None
    problem: str = ""
    silent: bool = False  # it has sound GPUs and no slot: its plugin has died, or every GPU has shares
    leftovers: frozenset[str] = frozenset()
    avoided: bool = False  # it has a taint PreferNoSchedule


def read_node(node: Json, table: Table = RESOURCES) -> Node:
    meta = node["metadata"]
    try:
        found = report.read((meta.get("annotations") or {}).get(REPORT_ANNOTATION))
    except Refusal as refusal:
        return Node(None, str(refusal))
    found = replace(found, mode=report.mode_from_labels(meta.get("labels") or {}) or found.mode)
    silent = not slots_of(node) and any(not room.unusable for room in found.rooms)
    avoided = any(taint["effect"] == "PreferNoSchedule" for taint in (node.get("spec") or {}).get("taints") or ())
    return Node(found, "", silent, node_object.leftovers(node, table), avoided)


def slots_of(node: Json) -> int:
    return int(parse_quantity(((node.get("status") or {}).get("allocatable") or {}).get(SLOTS, "0")) or 0)


class Cluster:
    """A node's room is its report, less the pods that are bound, claimed or reserved there and not in the report."""

    def __init__(self, placement: str = BINPACK, clock: Callable[[], float] = time.time) -> None:
        self._placement, self._clock = placement, clock
        self.nodes: dict[str, Node] = {}
        self.pods: dict[str, GpuPod] = {}
        self.claimants: dict[str, GpuPod] = {}  # the unbound pods whose status holds room
        self.changed: set[str] = set()  # nodes, until the caller empties it
        self._reserved: dict[str, GpuPod] = {}
        self._holders: dict[str, dict[str, GpuPod]] = {}  # by node, then UID
        self._held_on: dict[str, str] = {}
        self._priorities: Counter[int] = Counter()
        self._left: dict[str, float] = {}  # when each bound pod ended, oldest first
        self._offers: dict[str, Offer] = {}
        self._gists: dict[str, Gist] = {}  # of the offers
        self._touched: set[str] = set()  # the nodes whose offer is yet to be made
        self._plugins: dict[str, str] = {}  # the node of each ready device plugin of ours, by its pod's UID
        self._served: Counter[str] = Counter()
        # We count slots in the stock scheduler's place. It would never ask us about a node whose GPUs all have shares,
        # where a pod that wants a whole one may preempt them.
        self._slots: dict[str, int] = {}
        self._slots_held: Counter[str] = Counter()
        self._leftovers: dict[str, frozenset[str]] = {}
        self._spilling: dict[str, dict[str, int]] = {}  # MiB by node, then UID

    def set_node(self, name: str, node: Node | None) -> None:
        if node == self.nodes.get(name):
            return
        self._touch(name)
        self._leftovers.pop(name, None)
        if node is None:
            del self.nodes[name]
            return
        self.nodes[name] = node
        if node.leftovers:
            self._leftovers[name] = node.leftovers

    def set_slots(self, name: str, slots: int) -> None:
        """For any node, whichever plugin serves it."""
        if slots != self._slots.pop(name, 0):
            self.changed.add(name)
        if slots:
            self._slots[name] = slots

    def set_plugin(self, uid: str, node: str) -> None:
        """`node` is empty unless the pod is a device plugin of ours that is ready."""
        before = self._plugins.pop(uid, "")
        if node:
            self._plugins[uid] = node
        if node != before:
            for name, change in ((before, -1), (node, 1)):
                if name:
                    self._served[name] += change
                    self._touch(name)

    def keep_only(self, uids: Collection[str]) -> None:
        for uid in self.pods.keys() - uids:
            self.set_pod(uid, None)
        for uid in self._plugins.keys() - uids:
            self.set_plugin(uid, "")

    def set_pod(self, uid: str, pod: GpuPod | None) -> None:
        """Record what the API says. News of a pod that is still unbound leaves its reservation alone."""
        before = self.pods.pop(uid, None)
        self.claimants.pop(uid, None)
        if pod is None or pod.node:
            self._reserved.pop(uid, None)
        if pod is not None:
            self.pods[uid] = pod
            if pod.claim:
                self.claimants[uid] = pod
        elif before and before.node:
            self._left[uid] = now = self._clock()
            while now - next(iter(self._left.values())) > LEAVING_SECONDS:
                del self._left[next(iter(self._left))]
        self._hold(uid)

    def reserve(self, pod: GpuPod, node: str) -> Grants:
        """Choose GPUs and hold them until the API shows the pod bound or gone, or until `release`."""
        if pod.uid in self.pods and self.pods[pod.uid].node:
            raise Refusal(f"The pod is already bound to {self.pods[pod.uid].node}.")
        if obstacle := self._obstacle(pod, node):
            raise Refusal(obstacle)
        grants = self.place(pod, node, prefer=pod.grants)
        self._reserved[pod.uid] = replace(pod, node=node, grants=grants, claim=None)
        self._hold(pod.uid)
        return grants

    def confirm(self, pod: GpuPod, node: str, grants: Grants, without: Collection[str] = ()) -> None:
        """Refuses unless these very GPUs still have the room."""
        if self.place(pod, node, without, grants) != grants:
            raise Refusal("Something else has taken its GPUs.")

    def release(self, uid: str) -> None:
        """Undo a reservation. What the API says of the pod holds again."""
        if self._reserved.pop(uid, None):
            self._hold(uid)

    def place(self, pod: GpuPod, node: str, without: Collection[str] = (), prefer: Grants | None = None) -> Grants:
        """The GPUs that the pod gets there if the pods `without` (UIDs) are gone. What it holds itself is free."""
        if self.is_foreign(pod, node):
            if self._free_slots(node, {pod.uid, *without}) < pod.slots:
                raise Refusal(NO_SLOTS)
            return {}
        without = {pod.uid, *without}
        rooms, spill_room = self.rooms(node, without), self._spill_room(node, without)
        return _place(self._requests(pod), rooms, self._report(node).mode, prefer or {}, spill_room)

    def rate(self, pod: GpuPod, nodes: Collection[str], *, exact: bool = False, enough: int = 0) -> dict[str, float]:
        """The nodes with room, and how well each suits the pod. Unless `exact`, see `MAX_TRIALS`.

        With `enough`, the search ends once that many are found and no other could beat the best of them.
        """
        requests = self._requests(pod)
        demand, offers, own = Demand(list(requests.values())), self._offers, self._held_on.get(pod.uid)

        ratings: dict[str, float] = {}
        trials, spill = 0, pod.spill_mib

        def places(offer: Offer) -> bool:
            nonlocal trials
            if trials >= MAX_TRIALS and ratings and node != own and not exact:
                return False
            trials += len(requests)
            with contextlib.suppress(Refusal):
                return bool(_place(requests, tuple(offer.rooms), self._report(node).mode, {}))
            return False

        while self._touched:
            self.offer(self._touched.pop())
        found, best = 0, -math.inf
        hopes = demand.hopes(nodes, self._gists)
        if own and own in nodes:  # what it holds there is free to it
            hopes[own] = math.inf
        for node in sorted(hopes, key=hopes.__getitem__, reverse=True):
            if 0 < enough <= found and hopes[node] <= best + 1e-9:
                break
            if (pod.slots or self._leftovers) and self._obstacle(pod, node):
                continue
            offer = offers.get(node)
            if offer is None:
                if self.is_foreign(pod, node):
                    ratings[node] = 0.0
                continue
            if node == own:
                offer = Offer(self.rooms(node, {pod.uid}), self._report(node).mode)
            rating = demand.rate(offer, places)
            if rating is not None and (not spill or spill <= self._spill_room(node, {pod.uid})):
                ratings[node] = rating
                if not self.nodes[node].avoided:
                    found, best = found + 1, max(best, rating)
        # Room that was made for the pod is not to go to waste.
        return {own: 0.0} if own and own in ratings and pod.claim and pod.claim.waits_for else ratings

    def reasons(self, pod: GpuPod, nodes: Iterable[str]) -> dict[str, str]:
        """Why each of these nodes was refused. The scheduler puts all distinct reasons in one event, so few are."""
        reasons, full = {}, {}
        broken: dict[str, str] = {}
        gists, is_picky = self._gists, pod.slots or self._leftovers
        for node in nodes:
            gist = gists.get(node) or (self.offer(node) and gists[node])
            if is_picky and (obstacle := self._obstacle(pod, node)) and (gist or self.is_foreign(pod, node)):
                reasons[node] = obstacle
            elif gist:
                full[node] = gist
            elif node in self.nodes:
                problem = self._problem(node).rstrip(".")
                reasons[node] = broken.setdefault(problem, f"node(s) cannot give GPUs now. On {node}: {problem}")
            else:
                reasons[node] = NO_CARDS
        if full:
            reasons.update(dict.fromkeys(full, self._why_full(pod, full)))
        return reasons

    def offer(self, node: str) -> Offer | None:
        if node not in self._offers:
            if self._problem(node):
                return None
            self._offers[node] = Offer(self.rooms(node), self._report(node).mode)
            self._gists[node] = self._offers[node].gist
        return self._offers[node]

    def rooms(self, node: str, without: Collection[str] = ()) -> Rooms:
        found = self._report(node)
        rooms = found.rooms_without(without)
        unreported = [
            (pod.grants.get(name), request)
            for pod in self._holders.get(node, {}).values()
            if pod.uid not in without
            for name, request in pod.requests.items()
            if (pod.uid, name) not in found.counted
        ]
        rooms = _take(rooms, [grant for grants, _ in unreported for grant in grants or ()])
        for request in (request for grants, request in unreported if not grants):
            # A pod that someone else bound has no grant: expect the daemon to choose as we would.
            with contextlib.suppress(Refusal):
                rooms = _take(rooms, place(rooms, request, found.mode, pod=True))
        return rooms

    def outranks_any(self, pod: GpuPod) -> bool:
        return pod.preempts and any(priority < pod.priority for priority in self._priorities)

    def holders(self, node: str) -> list[GpuPod]:
        """The pods that hold room there, as the API shows them. Those that we are just binding are left out."""
        return [pod for uid, pod in self._holders.get(node, {}).items() if uid not in self._reserved]

    def cards_of(self, pod: GpuPod, node: str) -> set[str]:
        """Where the node has put the pod, or else where we did."""
        shares = self._report(node).shares if node in self.nodes else ()
        reported = {grant.card for uid, grant in shares if uid == pod.uid}
        return reported or {grant.card for grants in pod.grants.values() for grant in grants}

    def is_leaving(self, uid: str) -> bool:
        ends = self.pods[uid].ends_at if uid in self.pods else self._left.get(uid)
        return ends is not None and self._clock() - ends <= LEAVING_SECONDS

    def leaving(self, node: str) -> set[str]:
        """The UIDs whose room will soon be free without anyone's doing."""
        counted = self._report(node).counted if node in self.nodes else ()
        uids = {uid for uid, _ in counted}.union(self._holders.get(node, ()))
        return set(filter(self.is_leaving, uids))

    def _why_full(self, pod: GpuPod, gists: dict[str, Gist]) -> str:
        requests, offers = list(self._requests(pod).values()), self._offers
        demand, largest = Demand(requests), requests[0]
        if (largest.memory_mib or 0) > (size := max(gist[2] for gist in gists.values())) > 0:
            needs = format_mib(largest.memory_on(0))
            return (
                f"node(s) have no GPU that is large enough: the pod needs {needs}; the largest has {format_mib(size)}"
            )
        modes = ("mixed", mode_for(largest))
        ranked = sorted(gists, key=lambda node: gists[node][1], reverse=True)
        suited = next((n for n in ranked if offers[n].mode in modes and demand.allowed(offers[n])), None)
        node = suited or ranked[0]
        if suited and not largest.takes_whole_cards and (largest.memory_mib or 0) > offers[node].most_free:
            cards = "one GPU" if largest.count == 1 else f"each of {largest.count} GPUs"
            model = f" ({largest.wishes})" if largest.wishes.picky else ""
            needs, free = format_mib(largest.memory_on(0)), format_mib(offers[node].most_free)
            return f"node(s) have no room: the pod needs {needs} on {cards}{model}; the most free is {free}, on {node}"
        reason = ""
        try:
            self.place(pod, node)
        except Refusal as refusal:
            reason = str(refusal).rstrip(".")
        return f"node(s) have no GPU for this pod. The most room is on {node}: {reason}"

    def _requests(self, pod: GpuPod) -> dict[str, Request]:
        """Largest first, or a small container could take the only place where a large one fits."""
        requests = {}
        for name, request in sorted(pod.requests.items(), key=lambda item: _size(item[1]), reverse=True):
            cards, nodes = request.wishes.card_placement, request.wishes.node_placement
            wishes = replace(
                request.wishes, card_placement=cards or self._placement, node_placement=nodes or self._placement
            )
            requests[name] = replace(request, wishes=wishes)
        return requests

    def is_foreign(self, pod: GpuPod, node: str) -> bool:
        """Another device plugin's node, where only the slots count, and whose models we can't see."""
        return (
            pod.only_slots and node not in self.nodes and not any(each.wishes.picky for each in pod.requests.values())
        )

    def _obstacle(self, pod: GpuPod, node: str) -> str:
        """Why the node's kubelet would fail the pod for good, whatever room the GPUs have."""
        if pod.slots:
            own = pod.slots if self._held_on.get(pod.uid) == node else 0
            if self._slots.get(node, 0) - self._slots_held[node] + own < pod.slots:
                return NO_SLOTS
        if node in self._leftovers and (names := self._leftovers[node] & pod.names):
            return (
                f"node(s) still list {min(names)} for a plugin that has gone, which takes up to five minutes to clear"
            )
        return ""

    def _spill_room(self, node: str, without: Collection[str]) -> int:
        found, known = self._report(node), self._spilling.get(node, {})
        spills = (*known.items(), *(each for each in found.spills if each[0] not in known))
        return found.spill_limit_mib - sum(mib for uid, mib in spills if uid not in without)

    def _free_slots(self, node: str, without: Collection[str]) -> int:
        held = sum(pod.slots for uid, pod in self._holders.get(node, {}).items() if uid not in without)
        return self._slots.get(node, 0) - held

    def _problem(self, node: str) -> str:
        """A report outlives its writer. A dead plugin loses its slots and its pod's readiness: we need no heartbeat."""
        known = self.nodes.get(node)
        if known is None:
            return NO_CARDS
        return known.problem or (UNREGISTERED if known.silent and not self._served[node] else "")

    def _report(self, node: str) -> report.Report:
        found = None if self._problem(node) else self.nodes[node].report
        if found is None:
            raise Refusal(self._problem(node))
        return found

    def _hold(self, uid: str) -> None:
        if uid in self._held_on:
            node = self._held_on.pop(uid)
            before = self._holders[node].pop(uid)
            priority = before.priority
            self._slots_held[node] -= before.slots
            self._spilling.get(node, {}).pop(uid, None)
            self._priorities[priority] -= 1
            if not self._priorities[priority]:
                del self._priorities[priority]
            if not self._holders[node]:
                del self._holders[node]
            self._touch(node)
        pod = self._reserved.get(uid) or self.pods.get(uid)
        node = "" if pod is None else pod.claim.node if pod.claim else pod.node
        if pod and node:
            self._holders.setdefault(node, {})[uid] = pod
            self._held_on[uid] = node
            self._slots_held[node] += pod.slots
            if pod.spill_mib:
                self._spilling.setdefault(node, {})[uid] = pod.spill_mib
            self._priorities[pod.priority] += 1
            self._touch(node)

    def _touch(self, node: str) -> None:
        self._offers.pop(node, None)
        self._gists.pop(node, None)
        self._touched.add(node)
        self.changed.add(node)


def _size(request: Request) -> tuple[bool, int]:
    return request.takes_whole_cards, request.memory_on(_TYPICAL_CARD_MIB)


def _place(requests: dict[str, Request], rooms: Rooms, mode: str, prefer: Grants, spill: int | None = None) -> Grants:
    grants = {}
    for name, request in requests.items():
        preferred = [grant.card for grant in prefer.get(name, ())]
        grants[name] = place(rooms, request, mode, pod=True, prefer=preferred, spill_room_mib=spill)
        rooms, spill = _take(rooms, grants[name]), spill and spill - request.count * request.spill_mib
    return grants


def _take(rooms: Rooms, grants: Sequence[Grant]) -> Rooms:
    by_card: dict[str, list[Grant]] = {}
    for grant in grants:
        by_card.setdefault(grant.card, []).append(grant)
    return tuple(room.take(*by_card[room.uuid], pod=True) if room.uuid in by_card else room for room in rooms)
