"""Tends the pods that fit nowhere: wakes them when there is room, and makes room for those that outrank others."""

from __future__ import annotations

import logging
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Callable, Iterator, NoReturn, Sequence

from gpuslice.kube.api import Api, ApiError
from gpuslice.kube.placement import claims, victims
from gpuslice.kube.placement.events import Events
from gpuslice.kube.placement.picture import Picture
from gpuslice.kube.placement.victims import Budgets, Plan
from gpuslice.kube.pods import Claim, GpuPod
from gpuslice.request import Refusal

log = logging.getLogger(__name__)

CLAIM_SECONDS = 30  # how long a claim holds room that is free, for a pod that is not bound
RETRY_SECONDS = 10  # between searches for victims: budgets change unseen
UNSEEN_SECONDS = 60  # how far the scheduler's watch may be ahead of ours
MAX_PLANS = 100  # the nodes compared for one preemption; the stock scheduler samples as many


@dataclass
class _Waiter:
    pod: GpuPod
    nodes: tuple[str, ...]  # those that only our filter refused
    since: float
    seen: bool  # by our own watch
    searched: float | None = None  # None while the scheduler's word on those nodes is fresh
    due: bool = False  # a touch is owed
    told: bool = False


class Waiting:
    def __init__(self, api: Api, picture: Picture, events: Events, clock: Callable[[], float] = time.monotonic) -> None:
        self._api, self._picture, self._events, self._clock = api, picture, events, clock
        self._cluster = picture.cluster
        self._waiters: dict[str, _Waiter] = {}
        self._nodes: tuple[str, ...] = ()  # the last waiter's, which the next is likely to share
        self._idle_since: dict[Claim, float] = {}
        self._news = threading.Event()

    def put(self, pod: GpuPod, nodes: Sequence[str]) -> None:
        """Call with the picture's lock, like `drop`."""
        told = pod.uid in self._waiters and self._waiters[pod.uid].told
        seen = pod.uid in self._cluster.pods
        if tuple(nodes) != self._nodes:
            self._nodes = tuple(map(sys.intern, nodes))
        self._waiters[pod.uid] = _Waiter(pod, self._nodes, self._clock(), seen, told=told)
        self._news.set()

    def drop(self, uid: str) -> None:
        self._waiters.pop(uid, None)

    def makes_room(self, pod: GpuPod) -> bool:
        """Whether victims of our own choice are going, or are about to."""
        with self._picture.lock:
            waiter, known = self._waiters.get(pod.uid), self._cluster.pods.get(pod.uid, pod)
            if known.claim and known.claim.waits_for is not None:
                return True
        return waiter is not None and self._search(pod, waiter) is not None

    def run(self) -> NoReturn:
        while True:
            self._news.wait(0.5)
            self._news.clear()
            self.tend()
            time.sleep(0.1)

    def tend(self) -> None:
        self._expire_claims()
        with self._picture.lock:
            changed, self._cluster.changed = self._cluster.changed, set()
            waiters = sorted(self._waiters.values(), key=lambda waiter: -waiter.pod.priority)
        # A Job's pods are all alike, so each kind is judged once.
        hopeless: set[object] = set()
        roomy: dict[object, set[str]] = {}
        for waiter in waiters:
            with _logged(waiter.pod):
                self._tend(waiter, changed, roomy, hopeless)

    def _tend(self, waiter: _Waiter, changed: set[str], roomy: dict[object, set[str]], hopeless: set[object]) -> None:
        uid = waiter.pod.uid
        with self._picture.lock:
            pod = self._cluster.pods.get(uid)
            if self._waiters.get(uid) is not waiter:
                return
            waiter.seen = waiter.seen or pod is not None
            if not waiter.seen and self._clock() - waiter.since < UNSEEN_SECONDS:
                pod = waiter.pod
            if pod is None or pod.node:
                self.drop(uid)
                return
            # Left alone, the scheduler may wait five minutes: it does not know when a Docker share ends, and when a
            # pod ends it retries before the node has reported the room.
            if changed and not waiter.due:
                asks = uid if pod.claim else (pod.names, pod.slots, *pod.requests.values())
                if asks not in roomy:
                    roomy[asks] = set(self._cluster.rate(pod, changed, exact=True))
                waiter.due = bool(roomy[asks]) and not roomy[asks].isdisjoint(waiter.nodes)
            may_preempt = self._cluster.outranks_any(pod) and not self._has_room_coming(pod, waiter)
        fresh, now = waiter.searched is None, self._clock()
        if not waiter.due and (waiter.searched is None or now - waiter.searched >= RETRY_SECONDS):
            waiter.searched = now
            kind = (pod.priority, pod.names, tuple(pod.requests.values()), waiter.nodes)
            if may_preempt and kind not in hopeless:
                found = self._search(pod, waiter)
                if found is None:
                    hopeless.add(kind)
                elif fresh:
                    self._preempt(pod, found)
                else:
                    waiter.due = True  # only the scheduler that leads, and knows the nodes as they are, may evict
        if waiter.due:
            claims.touch(self._api, pod)
            with self._picture.lock:
                if self._waiters.get(uid) is waiter:
                    self.drop(uid)

    def _has_room_coming(self, pod: GpuPod, waiter: _Waiter) -> bool:
        if pod.claim is None:
            return False
        if not pod.claim.stamp:
            return pod.claim.node not in waiter.nodes  # the stock scheduler's victims are still there
        return pod.claim.waits_for is not None and pod.claim.node in waiter.nodes

    def _search(self, pod: GpuPod, waiter: _Waiter) -> Plan | None:
        def lowest(node: str) -> int:
            with self._picture.lock:
                return min((other.priority for other in self._cluster.holders(node)), default=pod.priority)

        nodes = sorted((priority, node) for node in waiter.nodes if (priority := lowest(node)) < pod.priority)
        budgets = Budgets(self._api.disruption_budgets() if nodes else ())
        plans: list[Plan] = []
        protected = ""
        for _, node in nodes:
            with self._picture.lock:
                found = victims.plan(self._cluster, pod, node, budgets)
                if not (found or plans or protected or waiter.told) and victims.plan(
                    self._cluster, pod, node, Budgets()
                ):
                    protected = node
            time.sleep(0)  # a lock is not fair, and the scheduler's calls come first
            if found:
                plans.append(found)
                if len(plans) == MAX_PLANS:
                    break
        if protected and not plans:
            waiter.told = True
            message = f"Pods of lower priority have the room on {protected}, and their disruption budgets keep them."
            self._events.tell(pod, "PreemptionBlocked", message, warning=True)
        return min(plans, key=lambda found: found.cost, default=None)

    def _preempt(self, pod: GpuPod, found: Plan) -> None:
        """Holds the room first, so that nobody else gets what the victims give up."""
        current = self._api.get_pod(pod.namespace, pod.name)
        if current["spec"].get("nodeName") or current["metadata"].get("deletionTimestamp"):
            return
        running = [victim for victim in found.victims if victim.node]
        for victim in running:
            self._api.evict(victim.namespace, victim.name, victim.uid, dry_run=True)  # all of them or none
        claim = claims.new(found.node, found.waits_for)
        try:
            with self._picture.echo(claim):
                claims.write(self._api, pod, claim, found.grants, current["metadata"]["resourceVersion"])
            with self._picture.lock:
                without = {*found.waits_for, *(victim.uid for victim in found.victims)}
                self._cluster.confirm(pod, found.node, found.grants, without)
            for victim in found.victims:
                if victim.claim:
                    claims.withdraw(self._api, victim, victim.claim)
                else:
                    self._api.evict(victim.namespace, victim.name, victim.uid)
                    message = f"Preempted by pod {pod.uid}, of priority {pod.priority}, for its GPUs on {found.node}."
                    self._events.tell(victim, "Preempted", message, warning=True)
        except (ApiError, Refusal):
            claims.withdraw(self._api, pod, claim)
            raise
        message = f"Room is held on {found.node}, until {len(found.waits_for)} pod(s) there have ended."
        self._events.tell(pod, "Preempting", message)

    def _expire_claims(self) -> None:
        """For a leader that died while it bound, or a pod that its node no longer takes."""
        now = self._clock()
        with self._picture.lock:
            idle = {
                pod.claim: pod
                for pod in self._cluster.claimants.values()
                if pod.claim and pod.claim.stamp and not any(map(self._cluster.is_leaving, pod.claim.waits_for or ()))
            }
        self._idle_since = {claim: self._idle_since.get(claim, now) for claim in idle}
        for claim, pod in idle.items():
            if now - self._idle_since[claim] >= CLAIM_SECONDS:
                with _logged(pod):
                    claims.withdraw(self._api, pod, claim)


@contextmanager
def _logged(pod: GpuPod) -> Iterator[None]:
    try:
        yield
    except (ApiError, Refusal) as error:
        log.warning("%s/%s waits on, and is tried again: %s", pod.namespace, pod.name, error)
