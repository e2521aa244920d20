"""Chooses the pods that make way for one of higher priority. Pure."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Collection, Iterable, Sequence

from gpuslice.kube.names import Json
from gpuslice.kube.placement.cluster import Cluster
from gpuslice.kube.pods import GpuPod, Grants
from gpuslice.kube.selection import selects
from gpuslice.request import Refusal


@dataclass(frozen=True)
class Plan:
    node: str
    grants: Grants
    victims: tuple[GpuPod, ...]  # an unbound one only loses the room that was held for it
    waits_for: tuple[str, ...]  # the UIDs of the victims, and of the pods that are ending anyway

    @property
    def cost(self) -> tuple[float, int, int]:
        """In the stock scheduler's order: the most important victim, then how many, then how important together."""
        priorities = [victim.priority for victim in self.victims if victim.node]
        return max(priorities, default=float("-inf")), len(priorities), sum(priorities)


class Budgets:
    """The cluster's PodDisruptionBudgets at one moment."""

    def __init__(self, budgets: Iterable[Json] = ()) -> None:
        self._by_namespace: dict[str, list[Json]] = {}
        for budget in budgets:
            self._by_namespace.setdefault(budget["metadata"]["namespace"], []).append(budget)

    def allow(self, victims: Iterable[GpuPod]) -> bool:
        used: Counter[tuple[str, str]] = Counter()
        for victim in victims:
            budgets = self._by_namespace.get(victim.namespace, ()) if victim.node else ()
            covering = [budget for budget in budgets if selects(budget["spec"].get("selector"), victim.labels)]
            if len(covering) > 1:
                return False  # the API server evicts no such pod
            for budget in covering:
                key = victim.namespace, budget["metadata"]["name"]
                used[key] += 1
                if used[key] > (budget.get("status") or {}).get("disruptionsAllowed", 0):
                    return False
        return True


def plan(cluster: Cluster, pod: GpuPod, node: str, budgets: Budgets, gone: Collection[str] = ()) -> Plan | None:
    """The cheapest way found to fit the pod on this node, once the pods `gone` (UIDs) have ended."""
    if cluster.offer(node) is None and not cluster.is_foreign(pod, node):
        return None
    leaving = cluster.leaving(node).union(gone)
    lower = [
        other
        for other in cluster.holders(node)
        if other.priority < pod.priority and other.uid not in leaving and other.ends_at is None
        if budgets.allow([other])
    ]
    lower.sort(key=lambda other: (bool(other.node), other.priority, -other.created_at))

    def grants(victims: Sequence[GpuPod]) -> Grants | None:
        try:
            return cluster.place(pod, node, leaving.union(victim.uid for victim in victims))
        except Refusal:
            return None

    def trimmed(victims: Sequence[GpuPod]) -> Plan | None:
        """Spares every pod that need not go, the most important first."""
        found = grants(victims)
        if found is None:
            return None
        for spared in reversed(list(victims)):
            rest = [victim for victim in victims if victim is not spared]
            if (still := grants(rest)) is not None:
                victims, found = rest, still
        waits_for = sorted(leaving.union(victim.uid for victim in victims if victim.node))
        return Plan(node, found, tuple(victims), tuple(waits_for))

    def within_budgets(victims: Sequence[GpuPod]) -> Plan | None:
        found = trimmed(victims)
        if found is None or budgets.allow(found.victims):
            return found
        # Spend each budget on the pods that free the most.
        allowed: set[str] = set()
        for victim in sorted(victims, key=lambda victim: -_memory(victim)):
            if budgets.allow([victim, *(other for other in victims if other.uid in allowed)]):
                allowed.add(victim.uid)
        return trimmed([victim for victim in victims if victim.uid in allowed])

    if grants(lower) is None:
        return None
    # Sparing pods one by one can end at many small victims on one GPU, where one on another GPU would do.
    on_card: dict[str, list[GpuPod]] = {}
    for other in lower:
        for card in cluster.cards_of(other, node):
            on_card.setdefault(card, []).append(other)
    plans = [found for victims in on_card.values() if (found := within_budgets(victims))]
    return min(plans, key=lambda found: found.cost) if plans else within_budgets(lower)


def _memory(pod: GpuPod) -> int:
    return sum(grant.memory_mib for grants in pod.grants.values() for grant in grants)
